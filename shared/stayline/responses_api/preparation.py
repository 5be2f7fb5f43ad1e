"""Whether a request can be served by what a model's workers offer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from stayline.domain.errors import Refusal
from stayline.domain.validation import Json
from stayline.responses_api.functions import Function, check_choice, choose, client_functions
from stayline.responses_api.messages import as_messages, has_images, text_of
from stayline.responses_api.offer import Offer
from stayline.responses_api.request import JobRequest
from stayline.responses_api.tools import BUILT_IN, UNAVAILABLE, label_of


@dataclass(frozen=True)
class PreparedRequest:
    """A request that can be served."""

    # The items of earlier responses and the request's input, without `prefill`.
    context: list[Json]
    # The unfinished message that the model is to go on with.
    prefill: str
    functions: dict[str, Function]


def prepare(request: JobRequest, earlier: list[Json], items: list[Json], offer: Offer) -> PreparedRequest:
    """Raise `Refusal`, with the parameter, for anything that would not be done as asked."""
    prefill = ""
    if items and items[-1]["status"] != "completed" and items[-1].get("role", "assistant") == "assistant":
        if items[-1]["type"] == "reasoning" or (items[-1]["type"] == "message" and request.json_format):
            raise Refusal("unsupported_parameter", "Neither reasoning nor JSON can be continued.", "input")
        if items[-1]["type"] == "message":
            items, prefill = items[:-1], text_of(items[-1])
    context = earlier + items
    prepared = PreparedRequest(context, prefill, client_functions(request.tools, context))
    if not (messages := as_messages(request.instructions, context)):
        raise Refusal("invalid_value", "There is nothing to answer: 'input' is empty.", "input")
    check_choice(prepared.functions.values(), request.tools, request.tool_choice)

    for index, tool in enumerate(request.tools):
        if (label := label_of(tool)) and label not in offer.servers:
            known = ", ".join(sorted(offer.servers)) or "none"
            message = f"That tool needs a tool server labelled '{label}', and this tenant has: {known}."
            raise Refusal("unsupported_parameter", message, f"tools[{index}]")
    for feature, param in _needs(request, prepared, messages):
        if feature not in offer.features:
            message = f"This '{param}' needs the feature '{feature}', which the model '{request.model}' does not have."
            raise Refusal("unsupported_parameter", message, param)
    return prepared


def _needs(request: JobRequest, prepared: PreparedRequest, messages: list[Json]) -> Iterator[tuple[str, str]]:
    yield from ((name, name) for name in request.sampling)
    wanted = {
        # A call's delegate that cannot see is told so, and answers all the same.
        ("images", "input"): has_images(messages) and not request.delegated_by,
        ("prefill", "input"): prepared.prefill,
        ("tools", "tools"): (request.tools or prepared.functions) and request.tool_choice != "none",
        ("tool_choice", "tool_choice"): choose((), request.tool_choice)[1],
        ("format", "text.format"): request.json_format,
        ("logprobs", "top_logprobs" if request.top_logprobs else "include"): request.wants_logprobs,
    }
    yield from (need for need, is_wanted in wanted.items() if is_wanted)


def approved_requests(context: list[Json]) -> list[Json]:
    """The `mcp_approval_request`s that the client has approved since the last response, and whose calls are due."""
    latest = itertools.takewhile(_is_clients, reversed(context))
    approved = {item["approval_request_id"] for item in latest if item.get("approve")}
    approved -= {item.get("approval_request_id") for item in context if item["type"] == "mcp_call"}
    requests = {item["id"]: item for item in context if item["type"] == "mcp_approval_request"}
    return [request for request_id, request in requests.items() if request_id in approved]


def _is_clients(item: Json) -> bool:
    return item.get("role") not in (None, "assistant") or str(item["type"]).endswith(("_output", "_response"))


def leave_out_unserved(request: JobRequest, offer: Offer) -> list[Json]:
    """Take out of `request` what it only offers or prefers and the model cannot use, and return that for the response.

    A `tool_choice` that needs such a tool is refused later.
    """
    reasons = {f"tools[{index}]": _why_not(tool, offer) for index, tool in enumerate(request.tools)}
    request.tools = [tool for tool, reason in zip(request.tools, reasons.values(), strict=True) if not reason]
    reasoning = request.reasoning
    if reasoning.effort not in (None, "none") and "reasoning" not in offer.features:
        reasons["reasoning.effort"], reasoning.effort = "This model's effort cannot be set.", None
    if {reasoning.summary, reasoning.generate_summary} - {None, "auto"}:
        reasons["reasoning.summary"] = "Reasoning comes whole, without a summary."
    if request.text.verbosity not in (None, "medium"):
        reasons["text.verbosity"] = "This model's verbosity cannot be set."
    return [{"param": param, "reason": reason} for param, reason in reasons.items() if reason]


def _why_not(tool: Json, offer: Offer) -> str:
    if UNAVAILABLE in tool:
        return f"This server has no '{tool['type']}'{tool[UNAVAILABLE]}."
    if (label := BUILT_IN.get(tool["type"])) and label not in offer.servers:
        return f"'{tool['type']}' needs a tool server labelled '{label}', and the operator has set up none."
    return f"This model cannot call '{tool['type']}'." if label and "tools" not in offer.features else ""
