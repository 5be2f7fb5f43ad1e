"""The input side that the built-in engines share: voice activity, recognition, and end-of-turn detection."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from stayline.audio_api import AudioOffer
from stayline.domain.validation import Json, shorten
from stayline.language import code_of, english_names, identification
from stayline.runtime.placement import Placement
from stayline.values.calendar import IS_LANGUAGE_PRESUMED, LANGUAGE
from stayline_worker.engine import (
    BaseEngine,
    Config,
    EngineOptions,
    Hints,
    Judgement,
    Refusal,
    SpeechDetector,
    StartupError,
    TurnListener,
)
from stayline_worker.inference import files
from stayline_worker.inference.meter import Meter
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.llm import clock
from stayline_worker.plugins.providers import STT_SEAM
from stayline_worker.stt import STT, AudioStream, Hypothesis, STTRequest
from stayline_worker.stt.streaming.requests import with_retries
from stayline_worker.stt.streaming.turn import StreamedTurn
from stayline_worker.vad.silero import Silero, SileroDetector

# Gets a turn's words.
Hearing = Callable[[], Awaitable[Judgement]]
# A shorter turn, with the silence around it, is a word or two. It is heard in the language that the call is in.
_SHORT_TURN_S = 1.2


class HearingEngine(BaseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self._meter, self._schedulers = Meter(), list[Scheduler]()
        # Detection has a scheduler to itself, so that an interruption is heard while the large models are busy.
        self._vad_scheduler = Scheduler("detection", heavy=False)
        self._model_scheduler = self._turn_scheduler = self._add_scheduler("recognition and chat")
        self._silero = Silero()
        self._finished_by_sound: Callable[[bytes], float] | None = None
        # The default language. Without one the recognizer guesses, which for a short turn often goes wrong.
        self._language = options.language
        self._stt = STT_SEAM.load(options, self._model_scheduler)
        self._heard_languages: tuple[str, ...] = ()

    @property
    def _meters_transcripts(self) -> bool:
        """A recognizer that streams is paid for the turn's audio once, however often it is asked for words."""
        return STT_SEAM.is_metered(self._stt, self.options) and not self._stt.streams

    def _add_scheduler(self, name: str) -> Scheduler:
        self._schedulers.append(Scheduler(name, meter=self._meter))
        return self._schedulers[-1]

    def placements(self) -> dict[str, Placement]:
        """Where each slot's model runs. This loads none of them."""
        detection = Placement("cpu", "its models are too small to gain from a GPU")
        return {"detection": detection, "recognition": self._stt.placement()}

    def download(self) -> None:
        self._stt.download()
        files.turn_model(self.options)

    async def start(self) -> None:
        self._stt.download()
        await self._stt.start()
        if (code := code_of(self._language)) and not self._stt.knows(code):
            raise StartupError(f"The recognizer does not know the language {code!r}: set --language, or --asr-model.")
        self._heard_languages = _heard_by(self._stt)
        await asyncio.to_thread(identification.ranking)
        if path := files.turn_model(self.options):
            from stayline_worker.vad.smart_turn import SmartTurn  # Imported late, since it imports transformers.

            # Smart Turn works while the words are recognized, unless the two would only take the cores from each other.
            if self._stt.device != "cpu":
                self._turn_scheduler = self._add_scheduler("end of turn")
            with files.explained("load the end-of-turn model"):
                self._finished_by_sound = self._turn_scheduler.load(partial(SmartTurn, path)).finished

    def audio_offer(self) -> AudioOffer:
        return AudioOffer(transcribes=True)

    async def prepare_runtime_config(self, config: Config) -> Json:
        self._check_language(config)
        language = {
            LANGUAGE: code_of(self._language),
            IS_LANGUAGE_PRESUMED: bool(self._language and not self.options.language),
        }
        return clock.runtime_config(self.options.time_zone) | language

    def runtime_config_for_update(self, config: Config, current: Json) -> Json:
        self._check_language(config)
        return current

    def _check_language(self, config: Config) -> None:
        if asked := config.transcription:
            self.language_for(asked.language)
            for language in asked.languages:
                self.language_for(language, "session.transcription.languages")

    def language_for(self, language: str | None, param: str = "session.transcription.language") -> str | None:
        """The code that the recognizer is given."""
        if (code := code_of(language or self._language)) and not self._stt.knows(code):
            message = f"The recognizer does not know the language '{shorten(code)}'. It takes codes such as 'en'."
            raise Refusal("unsupported_language", message, param)
        return code

    def overdue_ms(self) -> float:
        return max(scheduler.overdue_ms for scheduler in (self._vad_scheduler, *self._schedulers))

    def detector(self) -> SpeechDetector:
        return SileroDetector(self._silero, self._vad_scheduler)

    async def transcribe(self, pcm: bytes, language: str | None, hints: Hints | None = None) -> str:
        return (await self._recognize(pcm, language, hints)).transcript or ""

    async def hear(self, pcm: bytes, language: str | None, hints: Hints) -> Judgement:
        return await self._recognize(pcm, language, hints)

    async def transcribe_when_idle(self, request: STTRequest) -> Hypothesis:
        """For a part of a file."""
        return await self._hear(replace(request, slack_ms=None))

    async def follow(self, pcm: bytes, language: str | None, hints: Hints) -> str | None:
        if self._meter.is_busy:
            return None
        return (await self._recognize(pcm, language, hints, slack_ms=None, is_draft=True)).transcript

    async def judge(self, pcm: bytes, language: str | None, hints: Hints | None = None) -> Judgement:
        return await self._with_verdict(pcm, partial(self._recognize, pcm, language, hints))

    def listen(self, language: str | None, hints: Hints) -> TurnListener:
        request = _in_any_expected(STTRequest(AudioStream(has_ended=False), self.language_for(language), hints))
        return _Listener(StreamedTurn(self._stt, request, self._has_speech), self._with_verdict)

    async def _with_verdict(self, pcm: bytes, hearing: Hearing) -> Judgement:
        """What `hearing` makes of the turn, with the probability that the turn is finished."""
        if self._finished_by_sound is None:
            return Judgement(None) if self._meters_transcripts else await hearing()
        by_sound = self._turn_scheduler.run(partial(self._finished_by_sound, pcm))
        if self._meters_transcripts:
            return Judgement(await by_sound)
        heard, finished = await asyncio.gather(hearing(), by_sound)
        return replace(heard, finished=finished)

    async def _recognize(
        self, pcm: bytes, language: str | None, hints: Hints | None, slack_ms: float | None = 0, is_draft: bool = False
    ) -> Judgement:
        """A turn that sounds like another language, but is only a name or a number, is heard again in the call's."""
        in_own = STTRequest(AudioStream(pcm), self.language_for(language), hints or Hints(), slack_ms, is_draft)
        heard = await self._hear(in_own if in_own.audio.duration_s < _SHORT_TURN_S else _in_any_expected(in_own))
        has_strayed = in_own.language and heard.language not in (None, in_own.language) and not is_draft
        if has_strayed and not identification.has_telling_words(heard.text, [heard.language or ""]):
            heard = await self._hear(replace(in_own, audio=AudioStream(pcm)))
        return _judgement_of(heard)

    async def _hear(self, request: STTRequest) -> Hypothesis:
        heard, stt = Hypothesis(""), self._stt
        # Given silence or noise, a recognizer makes words up.
        if stt.detects_speech or await self._has_speech(await request.audio.read(), request.slack_ms):
            async for hypothesis in with_retries(stt, request) if stt.streams else stt.stream(request):
                heard = hypothesis
        return heard

    async def _has_speech(self, pcm: bytes, slack_ms: float | None = 0) -> bool:
        return await self._model_scheduler.run(partial(self._silero.hears_speech, pcm), slack_ms=slack_ms)


def _judgement_of(heard: Hypothesis) -> Judgement:
    return Judgement(None, heard.text, heard.is_mumble, language=heard.language)


class _Listener:
    def __init__(self, turn: StreamedTurn, with_verdict: Callable[[bytes, Hearing], Awaitable[Judgement]]) -> None:
        self._turn, self._with_verdict = turn, with_verdict
        self.run, self.append = turn.run, turn.append

    def draft(self) -> str | None:
        return self._turn.draft.text or None

    async def at_pause(self, pcm: bytes, *, wants_verdict: bool) -> Judgement:
        return await (self._with_verdict(pcm, self._words_at_pause) if wants_verdict else self._words_at_pause())

    async def _words_at_pause(self) -> Judgement:
        heard = await self._turn.at_pause()
        return _judgement_of(heard) if heard else Judgement(None, self.draft(), is_draft=True)

    async def at_end(self) -> Judgement:
        return _judgement_of(await self._turn.at_end())


def _in_any_expected(request: STTRequest) -> STTRequest:
    """The request for speech that need not be in the call's language, if its hints allow others."""
    hints = request.hints
    request = replace(request, may_be_other_language=hints.may_be_other_language)
    return replace(request, language=None, languages=hints.languages) if hints.languages[1:] else request


def _heard_by(stt: STT) -> tuple[str, ...]:
    """Empty for a recognizer that takes any language."""
    known = tuple(filter(stt.knows, english_names()))
    return known if len(known) < len(english_names()) else ()
