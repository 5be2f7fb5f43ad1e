"""A voice for what a native model cannot be made to say: a read-back, a greeting, a holding phrase."""

from collections.abc import AsyncGenerator

from stayline_worker.engine import Phrase, Request
from stayline_worker.tts.base import TTS, TTSRequest, speak
from stayline_worker.tts.phrases import Phraser


async def say_exactly(tts: TTS, request: Request) -> AsyncGenerator[Phrase, None]:
    rest = request.verbatim[len(request.spoken_text) :]
    if request.config.modality == "text":
        yield Phrase(rest)
        return
    phraser = Phraser(tts.language_to_read(TTSRequest("", language=request.language)))
    for phrase in filter(None, (*phraser.feed(rest), phraser.flush())):
        asked = TTSRequest(phrase, "", request.config.speed, request.slack_ms(), request.tenant, request.language)
        yield Phrase(phrase, await speak(tts, asked))
