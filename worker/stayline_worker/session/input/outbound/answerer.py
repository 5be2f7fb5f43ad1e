"""Finds out who has answered an outbound call, and deals with a machine.

The other side speaks first. Its words, its beep and the carrier's word decide what is done once it has fallen quiet:

| Who | Quiet for | Then |
|---|---|---|
| A person, or nobody | From 0.9 s after "Hello?" to 3 s | The greeting, and the call goes on as any other |
| A voicemail | 0.3 s after its beep, or else 4 s | The message, and a hang-up |
| A menu | 1.5 s | The model chooses an option |
| A queue | | Nothing, until a person speaks |
| A fax, a full mailbox or a dead number | | A hang-up |

A voicemail can begin like a person. It is found out if it then talks over the greeting, or beeps within 25 s. Time
is counted in samples of input, so that an outage is not taken for quiet.
"""

import itertools

from msgspec.structs import replace

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import commands
from stayline.domain.config import NamedTool, Phone
from stayline.domain.end_reasons import EndReason
from stayline.domain.items import MessageItem
from stayline.domain.limits import MACHINE_WAIT_S, MAX_MENUS
from stayline.domain.record_events import Incident
from stayline.domain.response_config import Origin, ResponseConfig
from stayline.values.announcements import Announcement, announcement_in, sounds_like_person
from stayline.values.words import words_of
from stayline_worker.session.input.greeter import Greeter
from stayline_worker.session.input.outbound.tones import ToneDetector
from stayline_worker.session.output import goodbye, heard
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import phone_tools
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import Answering, MachineKind

# The quiet after which each is acted on. The longer somebody has talked, the likelier it is that a beep will follow.
_HELLO_MS, _BRIEF_MS, _LENGTHY_MS, _NOBODY_MS = 900, 1200, 2500, 3000
_MENU_MS, _VOICEMAIL_MS, _BEEP_MS = 1500, 4000, 300
_HELLO_WORDS, _BRIEF_WORDS = 2, 8
_DOUBT_MS = 25_000
# The detector may take a beep for speech, and goes on doing so for a moment.
_BEEP_DECAY_MS = 400
# Ringing and busy tones are lower than this, and a fax answers with a long tone at 2,100 Hz.
_LOWEST_BEEP_HZ, _LONGEST_BEEP_MS = 500, 2500
_FAX_HZ, _FAX_TOLERANCE_HZ, _FAX_MS = 2100, 40, 2000
_MENU_NOTE = (
    "You have placed this call, and an automated menu has answered it, not a person. "
    "Choose the option that best serves your task, or else the one that leads to a person."
)


class Answerer:
    def __init__(self, data: SessionData, responses: Responses, greeter: Greeter) -> None:
        self._data, self._responses, self._greeter = data, responses, greeter
        self._tones = ToneDetector()

    def begin(self) -> None:
        self._data.state.answering = Answering(act_after_ms=_NOBODY_MS)

    @property
    def _answering(self) -> Answering | None:
        state = self._data.state
        return None if state.closed or state.hangup_by_ms else state.answering

    # What is heard

    def hear(self, pcm: bytes) -> None:
        """The audio that has just been added to the input buffer."""
        if not ((answering := self._answering) and (tone := self._tones.feed(pcm, self._data.input_buffer.end))):
            return
        answering.quiet_from = tone.end
        if abs(tone.hz - _FAX_HZ) <= _FAX_TOLERANCE_HZ and tone.duration_ms >= _FAX_MS:
            self._hang_up("fax")
        may_be_beep = tone.hz >= _LOWEST_BEEP_HZ or answering.by in ("voicemail", "message")
        if may_be_beep and tone.has_ended and tone.duration_ms <= _LONGEST_BEEP_MS:
            answering.beep_end = tone.end

    def receive_report(self, report: commands.ReportAnswerer) -> None:
        """A carrier knows only people and machines, and only the first to answer. So a menu or a queue overrules it."""
        if (answering := self._answering) is None or answering.menus or answering.by in ("menu", "queue", "message"):
            return
        if report.answerer == "fax":
            self._hang_up("fax")
        elif report.answerer == "person":
            answering.is_vouched_for, answering.beep_end = True, 0
            if answering.by != "person":
                answering.by, answering.act_after_ms = "unknown", 0
        else:
            self._suspect_machine(answering, "voicemail" if answering.by == "voicemail" else "recording")
            if report.answerer == "voicemail_ready":
                answering.beep_end = max(self._data.input_buffer.end, 1)

    def _new_words(self, answering: Answering) -> str | None:
        """Of the turns that have not been judged, once all are transcribed."""
        state = self._data.state
        if state.caller_turns == answering.judged_turns or any(turn.awaits_transcript for turn in state.turns):
            return None
        items = reversed(self._data.conversation)
        turns = (item for item in items if isinstance(item, MessageItem) and item.role == "user" and item.audio)
        newest = list(itertools.islice(turns, state.caller_turns - answering.judged_turns))
        answering.judged_turns = state.caller_turns
        return " ".join(turn.text for turn in reversed(newest))

    def _judge(self, answering: Answering, words: str) -> None:
        code, count = call_language.current(self._data) or "en", len(words_of(words))
        # A person who has listened to the greeting may well say "I'm not available", or "Leave me a message".
        is_settled, answering.talks_over = answering.by == "person" and not answering.talks_over, False
        found = None if is_settled else announcement_in(words, code)
        answering.words += count
        if answering.by == "message":
            if sounds_like_person(words, code) and not found:
                answering.by, answering.act_after_ms = "unknown", 0
            elif found is Announcement.VOICEMAIL and not answering.has_beeped:  # It had only paused.
                self._suspect_machine(answering, "voicemail")
        elif found and not (answering.is_vouched_for and found is not Announcement.MENU):
            self._take_announcement(answering, found)
        elif answering.by == "unknown" and count and not answering.is_vouched_for:
            answering.act_after_ms = _quiet_before_greeting_ms(answering.words, sounds_like_person(words, code))
        elif answering.by != "person" and sounds_like_person(words, code):
            # A voicemail says "Hi" too, but asks nothing.
            is_pleasantry = answering.by in ("recording", "voicemail") and count > _HELLO_WORDS and "?" not in words
            if not is_pleasantry:
                answering.by, answering.act_after_ms = "unknown", _BRIEF_MS

    def _take_announcement(self, answering: Answering, found: Announcement) -> None:
        """A voicemail has options and pleasantries too, and a person may well say "Please hold"."""
        if found is Announcement.DEAD_END:
            self._hang_up("voicemail" if answering.by == "voicemail" else "machine")
        elif found is Announcement.VOICEMAIL or answering.by == "voicemail":
            self._suspect_machine(answering, "voicemail")
        elif found is Announcement.MENU:
            self._suspect_machine(answering, "menu")
        elif found is Announcement.RECORDING and answering.by != "menu":
            self._suspect_machine(answering, "recording")
        elif answering.by != "person" and not (answering.by == "menu" and answering.act_after_ms):
            self._suspect_machine(answering, "queue")

    def _suspect_machine(self, answering: Answering, kind: MachineKind) -> None:
        if answering.by == "person":
            self._responses.interrupt("turn_detected")
        answering.by = kind
        answering.act_after_ms = {"menu": _MENU_MS, "queue": None}.get(kind, _VOICEMAIL_MS)

    # What is done

    def advance(self) -> None:
        """Call it after each change."""
        if (answering := self._answering) is None:
            return
        data, turn = self._data, self._data.state.open_turn
        if turn.speech:
            is_first_turn = answering.by == "person" and data.state.caller_turns == answering.greeted_after
            answering.talks_over |= is_first_turn and (turn.speech.withheld or turn.speech.interrupts)
            answering.speech_end = turn.scored if turn.speech.quiet_since is None else turn.speech.quiet_since
            answering.quiet_from = max(answering.quiet_from, answering.speech_end)
        if answering.speech_end > answering.beep_end + _BEEP_DECAY_MS * SAMPLES_PER_MS:
            answering.beep_end = 0
        if (words := self._new_words(answering)) is not None:
            self._judge(answering, words)
        if self._answering is None:
            return
        if answering.by != "person" and data.input_buffer.end - answering.waits_from > _samples(1000 * MACHINE_WAIT_S):
            self._end_machine_call(answering)
        elif self._is_at_beep(answering) and answering.by in ("person", "message"):
            self._suspect_machine(answering, "voicemail")
            self._responses.interrupt("turn_detected")
        elif not (turn.speech or turn.run) and answering.judged_turns == data.state.caller_turns:
            self._act(answering, (data.input_buffer.end - answering.quiet_from) // SAMPLES_PER_MS)

    def _is_at_beep(self, answering: Answering) -> bool:
        """A line that is being recorded may beep too, as may a menu or a queue."""
        if not answering.beep_end or answering.is_vouched_for or answering.by in ("menu", "queue"):
            return False
        if answering.by == "person":
            return not 0 < answering.words <= _HELLO_WORDS
        return not (answering.by == "message" and answering.has_beeped)

    def _act(self, answering: Answering, quiet_ms: int) -> None:
        if answering.by == "person":
            if self._data.input_buffer.end - answering.waits_from >= _samples(_DOUBT_MS):
                self._data.state.answering = None
        elif answering.by == "message":
            if not goodbye.is_speaking(self._data):
                self._end_machine_call(answering)
        elif self._is_at_beep(answering):
            if quiet_ms >= _BEEP_MS:
                self._leave_message(answering)
        elif answering.act_after_ms is not None and quiet_ms >= answering.act_after_ms:
            answering.act_after_ms = None
            actions = {"unknown": self._greet, "menu": self._answer_menu}
            actions.get(answering.by, self._leave_message)(answering)

    def _greet(self, answering: Answering) -> None:
        answering.by, answering.waits_from = "person", self._data.input_buffer.end
        self._note("person")
        has_greeted, answering.greeted_after = answering.greeted_after is not None, answering.judged_turns
        if has_greeted or not self._greeter.greet_callee():
            vad = self._data.config.detection
            self._responses.note_turn_end(Origin.TURN if vad and vad.create_response else None)

    def _answer_menu(self, answering: Answering) -> None:
        data, config = self._data, self._data.config
        answering.menus, answering.waits_from = answering.menus + 1, data.input_buffer.end
        if answering.menus > MAX_MENUS or config.streaming:
            self._hang_up("menu")
            return
        self._note("menu")
        choice = NamedTool(phone_tools.PRESS_KEYS) if phone_tools.is_asked_for_keys(data) else config.tool_choice
        instructions = f"{config.instructions}\n\n{_MENU_NOTE}".lstrip()
        config = replace(config, instructions=instructions, tool_choice=choice, parallel_tool_calls=False)
        self._responses.start(ResponseConfig(config, Origin.MENU))

    def _leave_message(self, answering: Answering) -> None:
        data, message = self._data, (self._data.config.phone or Phone()).voicemail
        code = call_language.first(data) if isinstance(message, str) else call_language.current(data)
        words = call_language.phrases(data).voicemail if message is True else message
        if not words or data.config.streaming:
            self._hang_up("voicemail")
            return
        self._note("voicemail")
        answering.by, answering.has_beeped, answering.beep_end = "message", bool(answering.beep_end), 0
        answering.waits_from = data.input_buffer.end
        settings = ResponseConfig(data.config, Origin.VOICEMAIL, verbatim=words, interruptible=False)
        answering.message_id = self._responses.start(replace(settings, language=code or "")).item_id

    def _end_machine_call(self, answering: Answering) -> None:
        found = heard.speech_of(self._data, answering.message_id) if answering.by == "message" else None
        if found and not found[0].is_interrupted:
            goodbye.begin(self._data, EndReason("voicemail_left"))
        elif answering.by in ("message", "voicemail"):
            self._hang_up("voicemail")
        else:
            self._hang_up("menu" if answering.by == "menu" else "machine")

    def _hang_up(self, answered_by: str) -> None:
        self._note(answered_by)
        self._responses.interrupt("turn_detected")
        goodbye.begin(self._data, EndReason("machine_answered"))

    def _note(self, answered_by: str) -> None:
        answering = self._data.state.answering
        if answering and answering.noted != answered_by:
            answering.noted = answered_by
            self._data.record_events.append(Incident(self._data.now_ms, "answered", answered_by))


def _quiet_before_greeting_ms(word_count: int, is_like_person: bool) -> int:
    if word_count <= _HELLO_WORDS:
        return _HELLO_MS
    return _BRIEF_MS if word_count <= _BRIEF_WORDS or is_like_person else _LENGTHY_MS


def _samples(duration_ms: int) -> int:
    return duration_ms * SAMPLES_PER_MS
