"""What is known of an ended call to an agent without asking a model."""

import asyncio
from typing import NamedTuple, Self

import msgspec

from stayline.domain.items import FunctionCall, Image, Item, McpListing, MessageItem, ServerCall
from stayline.domain.validation import Json
from stayline.store.calls.records import Contents, StoredRecord
from stayline.values.parameters import arguments_of
from stayline_gateway.records.history import end_reason_of, hand_offs_of, history_of
from stayline_gateway.records.outcomes.result import OutcomePlan

_FAILED = ("error", "failed", "failure", "denied", "rejected", "unavailable")
_TRANSFERS = ("transferred", "agent_transferred")


class ToolAttempt(NamedTuple):
    name: str
    arguments: str
    # The output or the error. None if the call ended first.
    result: str | None
    has_failed: bool

    @property
    def has_succeeded(self) -> bool:
        return self.result is not None and not self.has_failed


class CallFacts:
    """All words in here have their cards masked. The work grows with the call's length, so `read` uses a thread."""

    def __init__(self, contents: Contents) -> None:
        self.header, self.history = contents.header, history_of(contents)
        self._plan = msgspec.json.decode(contents.outcome_plan or b"{}", type=OutcomePlan)
        self.skips_outcome = self._plan.is_skipped
        self.end_reason, self.hand_offs = end_reason_of(contents.header), hand_offs_of(self.history)
        self.is_transferred = self.end_reason in _TRANSFERS
        # By name, for the agents' own tools and those of their MCP servers.
        listings = (entry.item for entry in self.history.entries if isinstance(entry.item, McpListing))
        served = {tool["name"]: tool.get("description") or "" for listing in listings for tool in listing.tools}
        self.tool_descriptions = served | self._plan.tools
        # By the id of the item that has the call.
        attempts = ((entry.item.id, self._as_attempt(entry.item)) for entry in self.history.entries)
        self.tool_attempts = {item_id: attempt for item_id, attempt in attempts if attempt}

    @classmethod
    async def read(cls, record: StoredRecord) -> Self:
        return await asyncio.to_thread(cls, await record.contents())

    @property
    def schema(self) -> Json | None:
        """A call is listed and counted under its first agent, so that agent's schema holds, if it has one."""
        last = self.history.config and self.history.config.agent
        return self._plan.schema or (last.outcome if last else None)

    @property
    def callers_first_words(self) -> str:
        """Empty if the caller has said nothing."""
        items = (entry.item for entry in self.history.entries)
        said = (item.text.strip() for item in items if isinstance(item, MessageItem) and item.role == "user")
        return next(filter(None, said), "")

    @property
    def has_callers_input(self) -> bool:
        return bool(self.callers_first_words) or any(uploads_in(entry.item) for entry in self.history.entries)

    def _as_attempt(self, item: Item) -> ToolAttempt | None:
        if isinstance(item, FunctionCall):
            output = self.history.outputs.get(item.call_id)
            return ToolAttempt(item.name, item.arguments, output, _reports_failure(output))
        if isinstance(item, ServerCall) and item.kind not in ("hand_off", "phone"):
            has_failed = item.error is not None or _reports_failure(item.output)
            return ToolAttempt(item.name, item.arguments, item.error or item.output, has_failed)
        return None


def _reports_failure(output: str | None) -> bool:
    """Whether a tool's output is JSON that says, in one of the usual ways, that the tool has not done its work."""
    fields = arguments_of(output or "{}")
    denies_success = fields.get("ok") is False or fields.get("success") is False
    return bool(fields.get("error")) or denies_success or fields.get("status") in _FAILED


def uploads_in(item: Item) -> list[Image]:
    """The pictures that a caller has sent on purpose. A camera's frames tell nothing of what they wanted."""
    return [image for image in item.images if not image.is_frame] if isinstance(item, MessageItem) else []
