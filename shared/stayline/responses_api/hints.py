"""What a request only offers or prefers. If the model cannot use it, it is left out, and the response says so."""

from stayline.domain.validation import Json
from stayline.responses_api.offer import Offer
from stayline.responses_api.request import JobRequest
from stayline.responses_api.tools import BUILT_IN, UNAVAILABLE


def leave_out_unserved(request: JobRequest, offer: Offer) -> list[Json]:
    """Change `request`, and return what was left out. A `tool_choice` that needs such a tool is refused later."""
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
