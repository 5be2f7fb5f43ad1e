"""`/input_tokens` and `/compact`. Each is served by a job that is not stored, and answers in a shape of its own."""

from stayline.domain.errors import CallError, Problem, Refusal
from stayline.domain.validation import Json, missing
from stayline.responses_api import compaction
from stayline.responses_api.messages import text_of

_SHAPE_THE_PROMPT = ("model", "input", "instructions", "previous_response_id", "conversation", "reasoning")
_SHAPE_THE_COUNT = (*_SHAPE_THE_PROMPT, "tools", "tool_choice", "parallel_tool_calls", "text", "truncation")


def for_counting(body: Json) -> Json:
    """A model that cannot count a prompt without running it writes one token, and the count is in its usage."""
    return {name: body.get(name) for name in _SHAPE_THE_COUNT} | {"store": False, "max_output_tokens": 1}


def token_count(response: Json) -> Json:
    if not (tokens := response["usage"]["input_tokens"]):
        raise Refusal("unsupported_parameter", "This model's server does not say how many tokens it reads.", "model")
    return {"object": "response.input_tokens", "input_tokens": tokens}


def for_compacting(body: Json) -> Json:
    given = body.get("input") or []
    if not body.get("model") or not (given or body.get("previous_response_id")):
        missing("input" if body.get("model") else "model")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    ordered = [*items, {"role": "user", "content": compaction.ORDER}] if isinstance(items, list) else items
    return {name: body.get(name) for name in _SHAPE_THE_PROMPT} | {"store": False, "input": ordered}


def compacted(context: list[Json], response: Json) -> Json:
    summary = "".join(text_of(item) for item in response["output"] if item["type"] == "message").strip()
    if response["status"] != "completed" or not summary:
        message = "The model did not finish a summary: its context may have too little room left."
        raise CallError(Problem("compaction_failed", message, "server_error"))
    item = compaction.compaction_item(response["id"].replace("resp_", "cmp_"), summary, context)
    same = {name: response[name] for name in ("id", "created_at", "usage")}
    return same | {"object": "response.compaction", "output": [item]}
