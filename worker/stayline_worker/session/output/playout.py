"""What the session makes of a gateway that plays its speech out in real time, as on WebRTC.

The playback clock runs on as ever, so that a late report holds no reply up. Reports pause it, set it right when it has
drifted, and say exactly where an interruption has cut.
"""

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import commands, events
from stayline.domain.items import item_id_of
from stayline_worker.session.output import heard
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import PlayoutState

# A report is late by its way through Redis.
_TOLERANCE = 300 * SAMPLES_PER_MS


def note_connection(data: SessionData, *, paced: bool) -> None:
    last = data.state.playout or PlayoutState()
    data.state.playout = PlayoutState(announced=last.announced, held=last.held) if paced else None


def hold(data: SessionData, *, held: bool) -> None:
    if (playout := data.state.playout) and playout.held != held:
        playout.held = held
        data.emit(events.PlayoutHeld(held, to=events.CALLER))


def receive(data: SessionData, report: commands.ReportPlayout) -> None:
    playout, clock, item_id = data.state.playout, data.state.playback, item_id_of(report.response_id)
    if playout is None:
        return
    if data.recorder and report.played_at_ms is not None:
        data.recorder.note_played(item_id, report.samples, report.played_at_ms)
    match report.status:
        case "paused":
            playout.paused = True
            playback.seek(clock, item_id, report.samples)
        case "playing":
            playout.paused = False
            playback.seek(clock, item_id, report.samples, tolerance=_TOLERANCE)
            if report.response_id and report.epoch == data.state.epoch:
                _announce(data, playout, report.response_id)
        case "drained":
            if (played := playback.position(clock, item_id)) is not None and played < report.samples:
                playback.seek(clock, item_id, report.samples)
            if playout.announced == report.response_id:
                _announce(data, playout, "")
        case "cleared":
            if (found := heard.speech_of(data, item_id)) and found[1].heard_by != "truncate":
                heard.truncate(data, found[0], report.samples // SAMPLES_PER_MS)
                data.emit(events.ItemTruncated(item_id, heard.progress(data, item_id)))


def _announce(data: SessionData, playout: PlayoutState, response_id: str) -> None:
    if playout.announced != response_id:
        changes = events.PlayoutChanged(playout.announced, "stopped"), events.PlayoutChanged(response_id, "started")
        data.emit(*(change for change in changes if change.response_id))
        playout.announced = response_id


def stop(data: SessionData) -> str:
    """For an interruption. Return the id of the response that was playing, if one was."""
    if (playout := data.state.playout) is None:
        return ""
    announced, playout.announced = playout.announced, ""
    return announced
