"""Whether a request can be served by what a model's workers offer."""

from collections.abc import Iterator
from dataclasses import dataclass

from stayline.domain.errors import Refusal
from stayline.domain.validation import Json
from stayline.responses_api import tools
from stayline.responses_api.messages import as_messages, has_images, text_of
from stayline.responses_api.offer import Offer
from stayline.responses_api.request import JobRequest
from stayline.responses_api.tools import Function


@dataclass(frozen=True)
class PreparedRequest:
    """A request that can be served."""

    # The items of earlier responses and its own input, less `prefill`.
    context: list[Json]
    # The unfinished message that the model is to go on with.
    prefill: str
    functions: dict[str, Function]


def prepare(request: JobRequest, earlier: list[Json], own: list[Json], offer: Offer) -> PreparedRequest:
    """Raise `Refusal`, with the parameter, for anything that would not be done as asked."""
    prefill = ""
    if own and own[-1]["status"] != "completed" and own[-1].get("role", "assistant") == "assistant":
        if own[-1]["type"] == "reasoning" or (own[-1]["type"] == "message" and request.json_format):
            raise Refusal("unsupported_parameter", "Neither reasoning nor JSON can be continued.", "input")
        if own[-1]["type"] == "message":
            own, prefill = own[:-1], text_of(own[-1])
    context = earlier + own
    task = PreparedRequest(context, prefill, tools.client_functions(request.tools, context))
    if not (messages := as_messages(request.instructions, context)):
        raise Refusal("invalid_value", "There is nothing to answer: 'input' is empty.", "input")
    tools.check_choice(task.functions.values(), request.tools, request.tool_choice)

    for index, tool in enumerate(request.tools):
        if (label := tools.label_of(tool)) and label not in offer.servers:
            known = ", ".join(sorted(offer.servers)) or "none"
            message = f"That tool needs a tool server labelled '{label}', and the operator has set up: {known}."
            raise Refusal("unsupported_parameter", message, f"tools[{index}]")
    for feature, param in _needs(request, task, messages):
        if feature not in offer.features:
            message = f"This '{param}' needs the feature '{feature}', which the model '{request.model}' does not have."
            raise Refusal("unsupported_parameter", message, param)
    return task


def _needs(request: JobRequest, task: PreparedRequest, messages: list[Json]) -> Iterator[tuple[str, str]]:
    yield from ((name, name) for name in request.sampling)
    wanted = {
        ("images", "input"): has_images(messages),
        ("prefill", "input"): task.prefill,
        ("tools", "tools"): (request.tools or task.functions) and request.tool_choice != "none",
        ("tool_choice", "tool_choice"): tools.choose((), request.tool_choice)[1],
        ("format", "text.format"): request.json_format,
        ("logprobs", "top_logprobs" if request.top_logprobs else "include"): request.wants_logprobs,
        ("reasoning", "reasoning.effort"): request.reasoning.effort not in (None, "none"),
    }
    yield from (need for need, is_wanted in wanted.items() if is_wanted)
