"""A call's record as OpenTelemetry spans, in the GenAI conventions.

Every id follows from the call's, so whichever gateway exports a span, and however often, it is the same span.
"""

import hashlib
from collections.abc import Iterator

import orjson
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from stayline.domain import end_reasons
from stayline.domain.validation import Json

_SCOPE = InstrumentationScope("stayline")
_ROOT = "call"
# For each role, the events with which a process begins to serve a call, and any others with which it stops.
_ROLES = {"gateway": (("connected", "resume"), ("disconnected",)), "worker": (("assigned", "takeover"), ())}


def trace_id_of(call_id: str) -> int:
    return _hashed(call_id, 16)


def _hashed(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])


class Spans:
    def __init__(self, record: Json, began_unix_ms: int, resource: Resource, *, with_content: bool) -> None:
        self._record, self._began_unix_ms = record, began_unix_ms
        self._resource, self._with_content = resource, with_content
        self._items = {item["id"]: item for item in record["items"]}
        self._responses = {response["id"]: response for response in record["responses"]}
        self._replies = {item["response_id"]: item for item in record["items"] if item["type"] == "message"}

    def of_call(self) -> Iterator[ReadableSpan]:
        """The root span, and a span for each stretch that a gateway or a worker has served."""
        record, reason = self._record, self._record["end_reason"]
        end_ms = max([record["duration_ms"], *(turn["end_ms"] for turn in record["turns"])])
        about = {"stayline.end_reason": reason, "stayline.dialect": record["dialect"], **_usage(record["usage"])}
        about |= {f"stayline.metadata.{name}": value for name, value in record["metadata"].items()}
        if agent := record.get("agent"):
            about |= {"gen_ai.agent.name": agent["name"], "gen_ai.agent.version": str(agent["version"])}
        error = reason if end_reasons.about(reason).is_failure else None
        yield self._span(_ROOT, None, "call", 0, end_ms, about, error)
        for role, (begins, ends) in _ROLES.items():
            changes = [event for event in record["events"] if event["type"] in (*begins, *ends)]
            for number, (event, following) in enumerate(zip(changes, [*changes[1:], {"at_ms": end_ms}], strict=False)):
                if event["type"] in begins:
                    about = {f"stayline.{role}": event["process"], "stayline.cause": event["type"]}
                    yield self._span(f"{role} {number}", _ROOT, role, event["at_ms"], following["at_ms"], about)

    def of_turn(self, number: int) -> Iterator[ReadableSpan]:
        turn, own, model = self._record["turns"][number], f"turn {number}", self._record["model"]
        about = {"gen_ai.operation.name": "invoke_agent", "gen_ai.request.model": model, "stayline.turn": number}
        about |= {"stayline.wait_ms": turn["wait_ms"]} | self._content("input", self._items.get(turn["item_id"]))
        yield self._span(own, _ROOT, "invoke_agent", turn["start_ms"], turn["end_ms"], about)
        for response in map(self._responses.__getitem__, turn["response_ids"]):
            about = {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": model,
                "gen_ai.response.id": response["id"],
                "gen_ai.response.finish_reasons": [response["reason"] or response["status"]],
                **_usage(response["usage"]),
                **self._content("output", self._replies.get(response["id"])),
            }
            error = response["reason"] if response["status"] == "failed" else None
            times = response["start_ms"], response["end_ms"]
            yield self._span(response["id"], own, f"chat {model}", *times, about, error)
        for stage in turn["stages"]:
            name, subject, times = stage["name"], stage["subject"], (stage["start_ms"], stage["end_ms"])
            if name == "tools":
                yield self._tool(self._items[subject], own, *times)
            else:
                yield self._span(f"{name} {subject}", subject if subject in self._responses else own, name, *times, {})

    def _tool(self, call: Json, parent: str, start_ms: int, end_ms: int | None) -> ReadableSpan:
        about = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call["name"],
            "gen_ai.tool.call.id": call.get("call_id", call["id"]),
            "gen_ai.tool.type": "function" if call["type"] == "function_call" else "extension",
        }
        if self._with_content:
            about |= {"gen_ai.tool.call.arguments": call["arguments"], "gen_ai.tool.call.result": call["output"]}
        error = "unanswered" if end_ms is None else "tool_error" if call.get("error") else None
        return self._span(f"tool {call['id']}", parent, f"execute_tool {call['name']}", start_ms, end_ms, about, error)

    def _content(self, side: str, message: Json | None) -> Json:
        if not (self._with_content and message):
            return {}
        parts = list(map(_part, message["content"]))
        return {f"gen_ai.{side}.messages": orjson.dumps([{"role": message["role"], "parts": parts}]).decode()}

    def _span(
        self,
        key: str,
        parent: str | None,
        name: str,
        start_ms: int,
        end_ms: int | None,
        attributes: Json,
        error: str | None = None,
    ) -> ReadableSpan:
        common = {"gen_ai.provider.name": "stayline", "gen_ai.conversation.id": self._record["id"], "error.type": error}
        return ReadableSpan(
            name,
            self._context(key),
            self._context(parent) if parent else None,
            self._resource,
            {name: value for name, value in (common | attributes).items() if value is not None},
            kind=SpanKind.INTERNAL if parent else SpanKind.SERVER,
            status=Status(StatusCode.ERROR if error else StatusCode.UNSET),
            start_time=(self._began_unix_ms + start_ms) * 10**6,
            end_time=(self._began_unix_ms + max(end_ms or 0, start_ms)) * 10**6,
            instrumentation_scope=_SCOPE,
        )

    def _context(self, key: str) -> SpanContext:
        call_id = self._record["id"]
        return SpanContext(trace_id_of(call_id), _hashed(f"{call_id} {key}", 8), False, TraceFlags(TraceFlags.SAMPLED))


def _part(part: Json) -> Json:
    """An image is only named. Its bytes are in no trace."""
    if part["type"] == "input_image":
        return {"type": "file", "modality": "image", "mime_type": "image/jpeg", "file_id": part["image_id"]}
    return {"type": "text", "content": part.get("text") or part.get("transcript") or ""}


def _usage(usage: Json | None) -> Json:
    return {f"gen_ai.usage.{name}": usage[name] for name in ("input_tokens", "output_tokens")} if usage else {}
