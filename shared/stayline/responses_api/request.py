"""The settings of a request for a response, and the response that shows them."""

import time
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, to_builtins

from stayline.domain.config import Confirm
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_SERVER_CALLS
from stayline.domain.validation import (
    Id,
    Json,
    LongText,
    Metadata,
    Name,
    free_json,
    missing,
    non_null,
    unsupported,
    validate,
)
from stayline.responses_api.offer import Sampling
from stayline.responses_api.tools import ToolName, parse_choice, parse_tools

LOGPROBS = "message.output_text.logprobs"
# Values of `include` that are accepted and change nothing: a response has that data anyway, or never has any.
_ALWAYS_INCLUDED = (
    *("code_interpreter_call.outputs", "message.input_image.image_url", "reasoning.encrypted_content"),
    *("file_search_call.results", "computer_call_output.output.image_url"),
)
# OpenAI's parameters and vLLM's that we know of, and would otherwise ignore.
_UNSUPPORTED = (
    *("prompt", "conversation", "context_management", "moderation", "image", "background_options"),
    *("request_id", "session_id", "priority", "cache_salt", "stop_token_ids", "ignore_eos", "logit_bias"),
    *("structured_outputs", "chat_template_kwargs", "thinking_token_budget"),
    *("enable_response_messages", "previous_input_messages"),
)
# The fields of `JobRequest` that no client sets or sees.
_OURS = ("sampling", "counts_only", "delegated_by")


class _Format(Struct, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: ToolName | None = None
    schema: Json | None = None
    description: LongText | None = None
    strict: bool | None = None


class _TextSettings(Struct):
    format: _Format | None = None
    verbosity: Name | None = None


class _Reasoning(Struct):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    summary: Name | None = None
    generate_summary: Name | None = None


class DelegatingCall(Struct, frozen=True):
    """A request's messages are what was said in this call, and its reply will be spoken there."""

    # The same for all of that call's requests, and so a key for a cache.
    conversation_id: str
    # The call's setting of that name.
    check_arguments: bool = True
    # The caller's date and time in ISO 8601, if they are known.
    now: str | None = None
    tenant: str = ""
    is_spoken: bool = False
    # The `confirm` of each function by its name, and of each MCP server by its label.
    confirm: dict[str, Confirm] = field(default_factory=dict)
    # The name, the arguments and any signature of each call that the caller has agreed to. The job makes those first.
    approved: tuple[tuple[str, ...], ...] = ()
    # The code of the call's language.
    language: str | None = None
    # The CRC-32 of each image's URL that is a camera's frame, and was not sent on purpose.
    frames: tuple[int, ...] = ()


class JobRequest(Struct):
    """A request without its input. `parse_request` normalizes `tools` and `tool_choice`, and fills in `sampling`."""

    model: Name = ""
    instructions: LongText | None = None
    previous_response_id: Id | None = None
    stream: bool = False
    background: bool = False
    store: bool = True
    max_output_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    max_tool_calls: Annotated[int, Meta(ge=0, le=MAX_SERVER_CALLS)] | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    tools: Any = field(default_factory=list)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: _TextSettings = field(default_factory=_TextSettings)
    reasoning: _Reasoning = field(default_factory=_Reasoning)
    include: Annotated[list[Name], Meta(max_length=16)] = field(default_factory=list)
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] = 0
    # The next five fields have no effect, and are only echoed in the response.
    metadata: Metadata = field(default_factory=dict)
    user: Name | None = None
    safety_identifier: Name | None = None
    prompt_cache_key: Name | None = None
    prompt_cache_retention: Literal["in_memory", "24h"] | None = None
    # The fields of `Sampling` that the request sets.
    sampling: Json = field(default_factory=dict)
    # Only the prompt's length is wanted.
    counts_only: bool = False
    delegated_by: DelegatingCall | None = None

    @property
    def wants_logprobs(self) -> bool:
        return LOGPROBS in self.include or self.top_logprobs > 0

    @property
    def json_format(self) -> Json | None:
        """As the `response_format` of a chat request."""
        if self.text.format is None or self.text.format.type == "text":
            return None
        fields = to_builtins(self.text.format)
        kind = fields.pop("type")
        return {"type": kind} | ({"json_schema": fields} if kind == "json_schema" else {})


def parse_request(body: Json) -> JobRequest:
    """A null is the same as a parameter left out."""
    for name in _UNSUPPORTED:
        if body.get(name):
            unsupported(f"'{name}'", name)
    if body.get("include_reasoning") is False:
        unsupported("hiding a model's reasoning", "include_reasoning")
    present = {name: value for name, value in body.items() if value is not None and name not in _OURS}
    request = validate(present, JobRequest)
    request.sampling = non_null(validate(present, Sampling))
    request.tools, request.tool_choice = parse_tools(request.tools), parse_choice(request.tool_choice)

    if request.background and not request.store:
        raise Refusal("invalid_value", "A background response has to be stored.", "background")
    if unknown := set(request.include) - {LOGPROBS, *_ALWAYS_INCLUDED}:
        unsupported(f"including '{min(unknown)}'", "include")
    if (form := request.text.format) and form.type == "json_schema":
        form.name = form.name or missing("text.format.name")
        form.schema = missing("text.format.schema") if form.schema is None else form.schema
    free_json(form and form.schema, "text.format.schema")
    return request


def new_response(request: JobRequest, response_id: str, temperature: float) -> Json:
    """`temperature` is the model's, for a request without one."""
    settings = to_builtins(request)
    for name in ("stream", "include", *_OURS):
        del settings[name]
    defaults = {"temperature": temperature, "top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
    return {
        "id": response_id,
        "object": "response",
        "created_at": int(time.time()),
        "status": "queued" if request.background else "in_progress",
        **dict.fromkeys(("completed_at", "error", "incomplete_details", "usage")),
        "output": [],
        **settings,
        **defaults,
        **request.sampling,
        "text": {"format": settings["text"]["format"] or {"type": "text"}},
        "reasoning": {"effort": request.reasoning.effort, "summary": None},
        "service_tier": "default",
    }
