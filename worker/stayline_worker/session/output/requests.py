"""Which replies the engine should be working on, what it is asked for each, and how soon its next phrase is needed."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from stayline.domain.items import Audio, Image, MessageItem
from stayline.domain.response_config import Origin
from stayline_worker.engine import Judgement, Message, Request, ToolCall
from stayline_worker.session.needs import ReadAhead, Respond
from stayline_worker.session.output import prompt, speaking, turn_taking
from stayline_worker.session.output.tools import delegation_policy, offer, pending_call
from stayline_worker.session.state import call_language, playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import EndedPhase, PendingPhase, ResponsePhase
from stayline_worker.session.state.response import Response
from stayline_worker.session.state.snapshot import Turn

# Where speech can interrupt it, a reply runs this far ahead of playback: enough to cover a takeover, little to waste.
LEAD_MS = 3000
# The slack claimed for work that may be thrown away, which puts it behind replies that a caller is waiting for.
_SPECULATIVE_SLACK_MS = 250
# For a read-back by an engine that has no voice apart from its model. What the model then says is checked.
_SAY_EXACTLY = "(Say exactly the following, and nothing else: {})"


def due(data: SessionData) -> list[Respond]:
    return [need for need in ready(data) if not (awaits_step(data, need) or is_delegates(data, need))]


def awaits_step(data: SessionData, need: Respond) -> bool:
    """Whether the response may be about the pending call, and so not the model's to make."""
    response = response_of(data, need) if data.documents.pending else None
    return response is not None and pending_call.is_undecided(data, response)


def is_delegates(data: SessionData, need: Respond) -> bool:
    response = response_of(data, need) if data.config.delegation else None
    if response is None or response.out_of_band or response.has_words:
        return False
    return delegation_policy.takes_over(data, response, data.documents.responses[response.id])


def ready(data: SessionData) -> list[Respond]:
    """The responses that have all that they wait for."""
    if not (responses := [each for each in data.state.responses if not each.streamed]):
        return []
    first_blocking = next((turn.number for turn in data.state.turns if waits_for_words(data, turn)), None)
    return [
        Respond(response.id, response.revision)
        for response in responses
        if response.phase in (ResponsePhase.PENDING, ResponsePhase.SPEAKING)
        and (first_blocking is None or first_blocking > response.last_turn)
    ]


def waits_for_words(data: SessionData, turn: Turn) -> bool:
    """Whether a response to this turn has nothing to go on until it is transcribed."""
    if turn.phase is EndedPhase.AWAITS_BOTH:
        is_searched_for = bool(data.config.agent and data.config.agent.knowledge)
        return data.config.capabilities.needs_words or data.documents.pending is not None or is_searched_for
    return turn.phase is EndedPhase.AWAITS_TRANSCRIPT


def response_of(data: SessionData, need: Respond) -> Response | None:
    """None if that response has ended, or has started over since."""
    return next((each for each in data.state.responses if Respond(each.id, each.revision) == need), None)


def request(data: SessionData, need: Respond) -> Request:
    response = response_of(data, need)
    assert response is not None
    settings = data.documents.responses[response.id]
    offered = offer.for_engine(data, settings.config, may_delegate=not settings.origin.is_relayed)
    messages, verbatim = prompt.messages_for(data, response), settings.verbatim
    if verbatim and not settings.config.capabilities.speaks_verbatim:
        offered = msgspec.structs.replace(offered, tools=(), tool_choice="none")
        messages, verbatim = [*messages, Message("user", _SAY_EXACTLY.format(verbatim))], ""
    return Request(
        config=call_language.for_engine(data, settings.config if response.out_of_band else offered, settings.language),
        messages=call_language.without_stale_notes(data, messages),
        spoken_text=speaking.text_so_far(data, response),
        spoken_samples=response.sent_samples - response.filler_samples,
        after_silence=settings.origin.follows_silence,
        after_interruption=settings.origin is Origin.INTERRUPTION,
        response_id=response.id,
        conversation_id="" if response.out_of_band else data.id_tag,
        runtime_config=data.documents.runtime,
        # No caller is known to be waiting in silence for a response that is out of band.
        slack_ms=lambda: LEAD_MS if response.out_of_band else playback.unplayed_ms(data.state.playback),
        verbatim=verbatim,
        pending_call=_pending_call(data),
        language=settings.language or None,
    )


def _pending_call(data: SessionData) -> ToolCall | None:
    pending = data.documents.pending
    is_open = pending is not None and pending.phase is not PendingPhase.GIVEN_UP and not pending.is_delegated
    return ToolCall(pending.current.tool.name, pending.current.arguments) if pending and is_open else None


def may_start_early(data: SessionData) -> bool:
    """Whether the engine may work for a response that nobody has asked for yet."""
    is_busy = data.config.streaming or data.state.response or delegation_policy.takes_next_turn(data)
    is_busy = is_busy or turn_taking.is_line_taken(data)
    return data.config.capabilities.starts_early and data.config.kind == "realtime" and not is_busy


def expected(data: SessionData, turn: Judgement, view: Sequence[Image], *, after_interruption: bool) -> Request:
    """The request that a response would make after a spoken turn that was heard so, and has that frame."""
    found = call_language.after_turn(data, turn.transcript or "", turn.language)
    item = MessageItem("", "user", (Audio(turn.transcript), *view), reply_language=found.told)
    messages = prompt.with_images(data, [*data.conversation, item])
    return replace(_early(data, messages, found.call or None), after_interruption=after_interruption)


def ahead(data: SessionData, need: ReadAhead) -> Request:
    """What to read ahead: the messages as they will be shown before a turn that has begun so."""
    *messages, begun = prompt.with_images(data, [*data.conversation, MessageItem("", "user", need.view)])
    request = _early(data, messages, call_language.current(data))
    return replace(request, next_words=need.words, next_images=begun.images)


def _early(data: SessionData, messages: list[Message], code: str | None) -> Request:
    return Request(
        config=call_language.for_engine(data, offer.for_engine(data, data.config), code),
        messages=call_language.without_stale_notes(data, messages),
        language=code,
        conversation_id=data.id_tag,
        runtime_config=data.documents.runtime,
        slack_ms=lambda: playback.unplayed_ms(data.state.playback) if data.state.response else _SPECULATIVE_SLACK_MS,
    )


def phrase_due_in_ms(data: SessionData, need: Respond) -> int:
    """How long a response can do without its next phrase. Text is not paced, nor are manual turns on a socket."""
    response = response_of(data, need)
    if response is None or response.out_of_band or not (data.config.detection or data.state.playout):
        return 0
    is_text = data.documents.responses[response.id].config.modality == "text"
    return 0 if is_text else max(playback.unplayed_ms(data.state.playback) - LEAD_MS, 0)
