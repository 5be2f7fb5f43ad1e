"""What the caller is shown of the session's events. In a locked session, that is nothing of how the agent works."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from stayline.domain import events
from stayline.domain.errors import Problem
from stayline.domain.items import Item, is_delegation
from stayline.domain.response_config import Origin
from stayline.domain.rights.locking import is_private, masked
from stayline_worker.session.state.data import SessionData

_Placed = (
    events.ItemAdded,
    events.TurnEnded,
    events.OutputStarted,
    events.OutputDone,
    events.CallIssued,
    events.ServerCallChanged,
)


def for_caller(data: SessionData, emitted: Iterable[events.Event]) -> list[events.Event]:
    addressed = [event for event in emitted if event.to in (events.EVERYONE, events.CALLER)]
    if data.config.locked:
        return [shown for event in addressed if (shown := _censored(data, event))]
    if (
        data.documents.delegate_input
    ):  # Some clients die on the events of a tool server, as which a delegation is shown.
        return [_after_shown(data, event) for event in addressed if not _is_of_delegation(event)]
    return addressed


def _is_of_delegation(event: events.Event) -> bool:
    return isinstance(event, events.ServerCallChanged) and is_delegation(event.item)


def _after_shown(data: SessionData, event: events.Event) -> events.Event:
    if isinstance(event, _Placed):
        return replace(event, previous_item_id=_shown_id(data, event.previous_item_id, is_delegation))
    return event


def _censored(data: SessionData, event: events.Event) -> events.Event | None:
    if isinstance(event, events.OfResponse) and event.settings.origin is Origin.SIDEBAND:
        event = replace(event, settings=replace(event.settings, metadata=None))
    match event:
        case events.SessionCreated(config) | events.SessionUpdated(config) | events.HeartbeatAnswered(config):
            return replace(event, config=masked(config))
        case (
            events.CallIssued() | events.McpListingChanged() | events.ServerCallChanged() | events.ModelServerMessage()
        ):
            return None
        case events.DelegateEvent():
            return None
        case events.ItemAdded(item) | events.ItemDeleted(item) if is_private(item):
            return None
        case events.OutputDone():
            finish_reason = "stop" if event.finish_reason == "tool_calls" else event.finish_reason
            return replace(event, previous_item_id=_shown_id(data, event.previous_item_id), finish_reason=finish_reason)
        case events.ItemAdded() | events.TurnEnded() | events.OutputStarted():
            return replace(event, previous_item_id=_shown_id(data, event.previous_item_id))
        case events.ResponseDone(output=output, problem=problem):
            shown = tuple(item for item in output if not is_private(item))
            event = replace(event, settings=replace(event.settings, confirmation=None))
            return replace(event, output=shown, problem=problem and _unexplained(problem), stage_metrics=None)
        case events.Error(to=events.EVERYONE) | events.TranscriptionFailed():
            return replace(event, problem=_unexplained(event.problem))
        case events.SessionClosed(problem=problem):
            if problem and problem.type == "server_error":
                event = replace(event, problem=_unexplained(problem))
            return replace(event, config=event.config and masked(event.config))
    return event


def _shown_id(data: SessionData, item_id: str | None, is_hidden: Callable[[Item], bool] = is_private) -> str | None:
    """The last item up to this one that the caller knows. Some clients fail on a predecessor that they do not."""
    earlier = data.conversation.through(item_id) if item_id and item_id in data.conversation else []
    return next((item.id for item in reversed(earlier) if not is_hidden(item)), None)


def _unexplained(problem: Problem) -> Problem:
    """A model server's message may quote the prompt, or name a tool."""
    return Problem(problem.code, "The agent could not do that. Its backend has been told why.", problem.type)
