"""Plays the host's part for a session core, by hand."""

from stayline import commands, events
from stayline.config import Config
from stayline.items import Text
from stayline_worker.engine import FRAME_SAMPLES, Phrase
from stayline_worker.session.core import Session
from tests.support.sounds import noise

FRAME_MS = 32


def scores_of(pcm):
    """A frame is speech unless it is all zeros."""
    size = FRAME_SAMPLES * 2
    return [float(any(pcm[start : start + size])) for start in range(0, len(pcm), size)]


def kinds(said):
    return [type(event).__name__ for event in said]


def only(said, kind):
    (event,) = (event for event in said if isinstance(event, kind))
    return event


class Driver:
    """Each method returns the events that it caused."""

    def __init__(self, *, hears_audio=False, **settings):
        self.session = Session(id_tag="t", hears_audio=hears_audio, config=Config("model", **settings))
        self.now_ms = 0
        assert kinds(self.session.take_events()) == ["SessionCreated"]

    def send(self, *sent):
        for command in sent:
            self.session.receive(command)
            self.session.receive_scores(scores_of(self.session.unscored_audio()))
        return self.session.take_events()

    def hear(self, pcm):
        return self.send(commands.AppendAudio(pcm))

    def type(self, text, **fields):
        return self.send(commands.CreateItem("user", (Text(text),), **fields))

    def wait(self, duration_ms):
        self.now_ms += duration_ms
        self.session.advance(self.now_ms)

    def transcribe(self, result):
        self.session.receive_transcript(self.session.due_transcription().item_id, result)
        return self.session.take_events()

    def respond(self):
        return only(self.send(commands.CreateResponse()), events.ResponseCreated).response_id

    def say(self, text, duration_ms=1000):
        self.session.receive_phrase(self.session.due_response(), Phrase(text, noise(duration_ms)))
        return self.session.take_events()

    def finish(self, outcome=None):
        self.session.receive_end(self.session.due_response(), outcome)
        return self.session.take_events()

    @property
    def history(self):
        return [item.text for item in self.session.conversation]
