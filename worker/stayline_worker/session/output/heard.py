"""How much of the assistant's speech was heard.

There are three sources, and each overrules those before it: the playback clock, the client's acknowledgements,
which only rise, and a truncation, which is final.
"""

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.events import AudioProgress
from stayline.domain.items import Audio, MessageItem, item_id_of
from stayline.domain.record_events import Unplayed
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import ResponsePhase

# Clients add up rounded durations, so one that has played everything may report a little less.
_ROUNDING_MS = 20
# With this little left to play, the assistant has as good as finished, and a caller who speaks does not interrupt.
_TAIL_MS = 250


def speech_of(data: SessionData, item_id: str | None) -> tuple[MessageItem, Audio] | None:
    """An assistant's spoken message and its audio part. For None, the latest."""
    for item in reversed(data.conversation) if item_id is None else [data.conversation.find(item_id)]:
        if isinstance(item, MessageItem) and item.role == "assistant" and item.audio:
            return item, item.audio
    return None


def sent_samples(data: SessionData, item: MessageItem) -> int:
    response = data.state.response
    return response.sent_samples if response and response.item_id == item.id else marked_samples(item)


def marked_samples(item: MessageItem) -> int:
    """How much audio the message's marks cover."""
    return item.audio.marks[-1][0] if item.audio and item.audio.marks else 0


def progress(data: SessionData, item_id: str) -> AudioProgress:
    if not (found := speech_of(data, item_id)):
        return AudioProgress()
    item, speech = found
    sent = sent_samples(data, item)
    heard = playback.position(data.state.playback, item_id) if speech.heard_samples is None else speech.heard_samples
    heard_ms = (sent if heard is None else heard) // SAMPLES_PER_MS
    return AudioProgress(sent // SAMPLES_PER_MS, max(speech.played_ms, heard_ms), heard_ms)


def in_history(data: SessionData, item_id: str | None) -> bool:
    item = data.conversation.find(item_id or "")
    return isinstance(item, MessageItem) and bool(item.text)


def speaking(data: SessionData) -> str | None:
    """The id of the message that an interruption would hit: the open response's, or else the last one played."""
    state = data.state
    if state.response:
        return state.response.item_id
    return state.playback.clips[-1].item_id if state.playback.clips else None


def still_playing(data: SessionData) -> str | None:
    """The id of the item that the client has yet to finish, if there is one."""
    state = data.state.playback
    if not state.clips:
        return None
    item_id = state.clips[-1].item_id
    if data.config.playback_commit_policy == "ack_only":
        reached = progress(data, item_id)
        return item_id if reached.committed_ms < reached.sent_ms else None
    return item_id if playback.unplayed_ms(state) > _TAIL_MS else None


def assistant_has_floor(data: SessionData) -> bool:
    return data.state.response is not None or still_playing(data) is not None


def is_uninterruptible(data: SessionData) -> bool:
    """Whether a response that the caller's speech must not stop has yet to end, or to be played.

    So is a goodbye. After a firm hang-up nothing more is listened to, while after the model's own the caller still is.
    """
    state, clock = data.state, data.state.playback
    if state.hangup_by_ms and not state.line.hangup_call_id:
        return True
    response = state.response if state.response and state.response.phase is not ResponsePhase.HELD else None
    if response and (state.hangup_by_ms or not data.documents.responses[response.id].interruptible):
        return True
    # The clock may be a little ahead of a gateway that plays the speech out.
    at_gateway = item_id_of(state.playout.announced) if state.playout and not state.playout.paused else ""
    firm = (clip for clip in clock.clips if state.hangup_by_ms or not clip.interruptible)
    return any(
        clip.item_id == at_gateway or (playback.position(clock, clip.item_id) or 0) < clip.samples for clip in firm
    )


def stop_playback(data: SessionData) -> bool:
    """Cut history to what has been played. Return whether anything was left to play."""
    cut_short = playback.stop(data.state.playback)
    for item_id, samples in cut_short.items():
        if (found := speech_of(data, item_id)) and found[1].heard_by == "clock":
            data.conversation.replace(found[0].with_audio(heard_samples=samples))
    return bool(cut_short)


def note_unplayed(data: SessionData) -> None:
    """For the record: what will have gone unheard, if the caller is gone now and does not come back."""
    state = data.state.playback
    is_cut = (data.state.closed or not data.state.attached) and (data.state.response or still_playing(data))
    played = {clip.item_id: playback.position(state, clip.item_id) or 0 for clip in state.clips} if is_cut else {}
    data.record_events.append(Unplayed(data.now_ms, played))


def acknowledge(data: SessionData, item: MessageItem, speech: Audio, *, played_ms: int, committed_ms: int) -> None:
    if speech.heard_by == "truncate":
        return
    sent = sent_samples(data, item)
    is_all = committed_ms and (committed_ms + _ROUNDING_MS) * SAMPLES_PER_MS >= sent
    heard = sent if is_all else committed_ms * SAMPLES_PER_MS
    if speech.heard_by == "ack":
        heard = max(heard, speech.heard_samples or 0)
    played_ms = max(speech.played_ms, min(played_ms, sent // SAMPLES_PER_MS))
    data.conversation.replace(item.with_audio(heard_samples=heard, heard_by="ack", played_ms=played_ms))
    clips = data.state.playback.clips
    if heard == sent and item.status != "in_progress" and clips and clips[-1].item_id == item.id:
        playback.stop(data.state.playback)


def truncate(data: SessionData, item: MessageItem, audio_end_ms: int) -> None:
    heard = min(audio_end_ms * SAMPLES_PER_MS, sent_samples(data, item))
    data.conversation.replace(item.with_audio(heard_samples=heard, heard_by="truncate", played_ms=0))


def turn_status(data: SessionData) -> events.TurnStatus:
    state = data.state
    response, playing = state.response, still_playing(data)
    turn_state: events.TurnState = "user_speaking" if state.open_turn.speech else "idle"
    if response or playing:
        turn_state = "assistant_generating" if response else "assistant_playing"
    reached = progress(data, response.item_id if response else playing or "")
    response_id, turn_state = response.id if response else None, state.signalled or turn_state
    return events.TurnStatus(turn_state, state.model_turns, response_id, reached, state.stale_output_dropped)
