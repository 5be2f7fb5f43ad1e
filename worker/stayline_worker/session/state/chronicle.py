"""The facts for the call's record that follow from an event. The parts of the core note the others themselves."""

from collections.abc import Iterator

from stayline.domain import events, facts
from stayline.domain.facts import Fact
from stayline.domain.items import erased


def facts_of(event: events.Event, now_ms: int) -> Iterator[Fact]:
    match event:
        case events.SpeechDelta() | events.TextDelta():
            pass
        case events.TurnEnded(item) | events.ItemAdded(item) | events.McpListingChanged(item, _, "in_progress"):
            yield facts.ItemBegan(now_ms, item.id)
        case events.OutputStarted() | events.CallIssued() if not event.settings.out_of_band:
            yield facts.ItemBegan(now_ms, event.item.id, event.response_id)
        case events.McpCallChanged(response_id, item, status="issued"):
            yield facts.ItemBegan(now_ms, item.id, response_id)
        case events.McpCallChanged(item=item, status=status):
            yield facts.Milestone(now_ms, "tool_began" if status == "in_progress" else "tool_ended", item.id)
        case events.ItemDeleted(item, by_client):
            yield facts.ItemRemoved(now_ms, erased(item) if by_client else item, is_erased=by_client)
        case events.ResponseCreated(response_id):
            yield facts.Milestone(now_ms, "response_began", response_id)
        case events.ResponseDone(response_id, settings, status):
            reason = event.problem.code if event.problem else event.reason
            yield facts.ResponseEnded(
                now_ms, response_id, status, reason, event.usage, settings.out_of_band, event.dropped_messages
            )
