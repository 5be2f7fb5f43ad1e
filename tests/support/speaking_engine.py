"""A scripted engine that can also speak a transfer's briefing."""

from stayline.audio_api import AudioOffer
from stayline_cli.chaos import tones
from stayline_worker.engine import EngineError
from tests.support.engines import Obedient

SPEAKING = "tests.support.speaking_engine.Speaking"
# What every briefing sounds like.
BRIEFING = range(10, 15)


class Speaking(Obedient):
    def audio_offer(self):
        return AudioOffer(transcribes=True, speaks=True)

    def sentences_to_speak(self, text, config):
        return [text]

    async def speak_when_idle(self, text, config):
        if "unspeakable" in text:
            raise EngineError("engine_error", "Not that.")
        return tones.say(BRIEFING)
