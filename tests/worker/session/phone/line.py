"""Plays a phone call's gateway, carrier and engine for a session core, in step with its clock."""

import msgspec

from stayline.audio import BYTES_PER_MS
from stayline.domain import commands, events
from stayline.domain.config import Phone
from stayline.domain.record_events import Incident
from stayline.values.calendar import LANGUAGE
from stayline_worker.engine import ToolCall
from stayline_worker.session import Saved, Session, needs
from stayline_worker.session.state import playback
from tests.support.sounds import noise, silence
from tests.worker.session.driver import Driver

_STEP_MS = 20


class PhoneLine(Driver):
    """`said` has the assistant's words so far, each with the time at which its response was ready to speak."""

    def __init__(self, phone=None, **settings):
        self.log, self.said, self.words = [], [], []
        super().__init__(can={"speaks_verbatim": True}, phone=phone or Phone(), **settings)
        self.data.documents.runtime[LANGUAGE] = "en"
        self.connect()

    def send(self, *sent):
        self.log += (caused := super().send(*sent))
        return caused

    def connect(self):
        self.send(commands.Presence(True, gateway="gateway", paced=True), commands.ReportPlayout("playing"))
        self._timing = commands.AudioTiming(self.now_ms, "gap")

    def hear(self, pcm):
        timing, self._timing = self._timing, None
        return self.send(commands.AppendAudio(pcm, timing=timing))

    def lose_gateway(self, gap_ms):
        self.send(commands.Presence(False))
        self.wait(gap_ms)
        self.connect()

    def change_worker(self):
        """Only between turns, since no audio is restored."""
        data, as_stored = self.data, msgspec.json.encode
        documents = {name: as_stored(value) for name, value in msgspec.structs.asdict(data.documents).items()}
        state = msgspec.json.decode(as_stored(data.state), type=type(data.state))
        saved = Saved(state, documents, list(data.conversation), self.session.checkpoint)
        self.session = Session.restore(data.rules, data.id_tag, saved, self.now_ms)
        self.session._data.input_buffer, self.session._data.record_events = data.input_buffer, data.record_events
        self.session._data.held_turns._input_buffer = data.input_buffer
        self.data, self.state = self.session._data, self.session._data.state

    def play(self, pcm):
        """The other side's sound, in real time. Meanwhile turns get their words, and exact words are spoken."""
        for start in range(0, len(pcm), _STEP_MS * BYTES_PER_MS):
            self.wait(_STEP_MS)
            self.hear(pcm[start : start + _STEP_MS * BYTES_PER_MS])
            if self.need(needs.TranscribeTurn):
                self.transcribe(" ".join(self.words))
                self.words = []
            if self.due and self.request.verbatim:
                self.reply(self.request.verbatim, 2000)

    def speak(self, words, duration_ms=800, then_ms=600):
        self.words.append(words)
        self.play(noise(duration_ms) + silence(then_ms))

    def listen(self, duration_ms):
        self.play(silence(duration_ms))

    def reply(self, words="", duration_ms=1000, **calls):
        """The model's reply, with a call of each of the phone's tools that is named."""
        if words:
            self.said.append((words, self.now_ms))
            self.say(words, duration_ms)
        self.finish(
            calls=[ToolCall(f"phone__{name}", msgspec.json.encode(given).decode()) for name, given in calls.items()]
        )

    @property
    def spoken(self):
        return [words for words, _ in self.said]

    @property
    def is_playing(self):
        return playback.unplayed_ms(self.state.playback) > 0

    @property
    def action(self):
        return self.data.documents.carrier_action

    @property
    def ending(self):
        return next((event for event in self.log if isinstance(event, events.SessionClosed)), None)

    def incidents(self, kind):
        return [each.process for each in self.data.record_events if isinstance(each, Incident) and each.kind == kind]
