"""The default engine: a recognizer, a chat model and a voice, one after another."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from stayline.audio_api import AudioOffer
from stayline.domain.errors import Refusal
from stayline.domain.events import Usage
from stayline.domain.names import GENERIC_VOICES
from stayline.runtime.placement import Placement
from stayline_worker.engine import (
    Capabilities,
    Config,
    CutShort,
    EngineOptions,
    Judgement,
    Notice,
    Phrase,
    Request,
    ToolCall,
    Workload,
)
from stayline_worker.engines.hearing import Hearing, HearingEngine
from stayline_worker.inference.meter import TurnCost
from stayline_worker.inference.naming import model_name
from stayline_worker.llm import calls
from stayline_worker.llm.base import ChatRequest
from stayline_worker.llm.jobs import ChatTextModel
from stayline_worker.llm.wordless_turns import only_noise, resuming, with_silence_prompt
from stayline_worker.plugins.providers import LLM_SEAM, TTS_SEAM, image_router
from stayline_worker.tts.base import TTSRequest, speak
from stayline_worker.tts.phrases import Phraser, sentences

# With less than this left to play, a long phrase may not be written and spoken in time.
_HURRY_MS = 1000
# A gap in a reply is worse than a late start. So once it has begun, its work counts as due this much sooner.
_SPEAKING_LEAD_MS = 2000
# Until it has been measured, a call is expected to have a turn like this one so often.
_USUAL_WORDS = "I would like to know when the last train leaves tonight, and how much a ticket costs."
_USUAL_REPLY_TOKENS, _USUAL_TURN_EVERY_S = 24, 10


class Cascade(HearingEngine):
    adapter_id = "cascade"

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self._turn_cost: TurnCost | None = None
        self._llm = LLM_SEAM.load(options, self._model_scheduler)
        self._router = image_router(options, self._llm, self._model_scheduler)
        self._tts = TTS_SEAM.load(options, self._add_scheduler("speech"))

    def placements(self) -> dict[str, Placement]:
        vision = {"vision": self._router.vision.placement()} if self._router.vision else {}
        return super().placements() | {"chat": self._llm.placement(), **vision, "speech": self._tts.placement()}

    def download(self) -> None:
        super().download()
        self._llm.download()
        if self._router.vision:
            self._router.vision.download()
        self._tts.download()

    async def start(self) -> None:
        self.placements()  # So that a GPU that cannot be used fails before the downloads.
        self.download()  # Before any model loads, so that a wrong name fails early.
        await self._llm.start()
        await self._router.start(self._model_scheduler)
        await self._tts.start()
        self._tts.load_reading_rules()
        self._language = self._language or self._tts.language
        await super().start()
        # A call must not move to a worker with another chat model.
        self.adapter_id = model_name(self._llm.name) or self.adapter_id
        # Servers are not timed, since they may charge for it. And on a GPU calls share their steps, so the time of
        # one says nothing of how many fit.
        devices = {self._stt.device, self._llm.device, self._tts.device}
        if "cpu" in devices and "gpu" not in devices:
            self._turn_cost = TurnCost(self._take_a_turn, self._meter)
            await self._turn_cost.measure()

    async def _take_a_turn(self) -> None:
        """The local models' part of a usual turn, in time that no call needs."""
        pcm = await self.speak_when_idle(_USUAL_WORDS, Config("")) if self._tts.device else b""
        if self._stt.device:
            await self._recognize(pcm, None, None, slack_ms=None)
        if self._llm.device:
            turn = [{"role": "user", "content": _USUAL_WORDS}]
            async for _ in self._llm.stream(ChatRequest("", turn, max_tokens=_USUAL_REPLY_TOKENS)):
                pass

    def workload(self) -> Workload | None:
        if self._turn_cost is None:
            return None
        return Workload(self._meter.recent, self._turn_cost.seconds() / _USUAL_TURN_EVERY_S)

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        return Capabilities(
            judges_turns=True,
            starts_early=self.options.head_start,
            voices=self._tts.voices.names,
            voice_aliases=self._tts.voices.aliases,
            takes_hints=True,
            follows_speech=self._stt.makes_drafts or self._stt.streams,
            streams_turns=self._stt.streams,
            speaks_verbatim=True,
            finds_language=True,
            heard_languages=self._heard_languages,
            spoken_languages=self._tts.languages,
            sees_images=self._router.seeing.sees_images,
            has_small_model=self._llm.is_small,
            meters_transcripts=self._meters_transcripts,
            meters_replies=LLM_SEAM.is_metered(self._llm, self.options) or self._meters_speech,
        )

    @property
    def _meters_speech(self) -> bool:
        return TTS_SEAM.is_metered(self._tts, self.options)

    def audio_offer(self) -> AudioOffer:
        return AudioOffer(transcribes=True, speaks=True)

    def text_model(self) -> ChatTextModel:
        return ChatTextModel(self._llm, language=self.language_for(None), router=self._router)

    async def _with_verdict(self, pcm: bytes, hearing: Hearing) -> Judgement:
        heard = await super()._with_verdict(pcm, hearing)
        by_words = await self._llm.turn_finished(heard.transcript) if heard.transcript else None
        return heard if by_words is None else replace(heard, finished=_combined(heard.finished, by_words))

    def sentences_to_speak(self, text: str, config: Config) -> list[str]:
        if unsaid := self._tts.unspeakable_in(TTSRequest(text, config.voice)):
            raise _cannot_say(unsaid)
        return sentences(text, self._tts.language_to_read(TTSRequest(text, config.voice)))

    async def speak_when_idle(self, text: str, config: Config) -> bytes:
        return await speak(self._tts, TTSRequest(text, config.voice, config.speed, slack_ms=None))

    async def read_ahead(self, request: Request) -> None:
        await self._router.read_ahead(request)

    async def respond(self, request: Request) -> AsyncGenerator[calls.ResponsePart, None]:
        """A reply with letters that its voice cannot read is spoken without them, and then fails.

        An `error` event would end a Pipecat call, so one is sent only where failing would lose tool calls.
        """
        if not request.verbatim and only_noise(request := resuming(with_silence_prompt(request))):
            return
        unsaid, calls_tools = "", False
        async with aclosing(self._spoken(request)) as parts:
            async for part in parts:
                if isinstance(part, Phrase) and request.config.modality == "audio":
                    unsaid = unsaid or self._tts.unspeakable_in(self._to_say(part.text, request))
                calls_tools |= isinstance(part, ToolCall)
                if unsaid and not calls_tools and isinstance(part, CutShort):
                    break
                yield part
        if unsaid:
            refusal = _cannot_say(unsaid)
            if not calls_tools:
                raise refusal
            yield Notice(refusal.problem)

    async def _spoken(self, request: Request) -> AsyncGenerator[calls.ResponsePart, None]:
        phraser = Phraser(self._tts.language_to_read(self._to_say("", request)), whole_sentences=self._meters_speech)
        usage, unplayed_ms, lead_ms = Usage(), request.slack_ms, 0
        request = replace(request, slack_ms=lambda: unplayed_ms() - lead_ms)
        language = request.language or self.language_for(None)
        if request.verbatim:
            words = _verbatim(request)
        else:
            words = calls.respond(*await self._router.route(request), language=language)
        async with aclosing(words) as parts:
            async for part in parts:
                if isinstance(part, Notice) or request.config.modality == "text":
                    yield part
                elif isinstance(part, Phrase):
                    usage = part.usage
                    for phrase in phraser.feed(part.text, in_a_hurry=unplayed_ms() < _HURRY_MS) or [""]:
                        yield await self._say(phrase, request, usage)
                        lead_ms = _SPEAKING_LEAD_MS if phrase else lead_ms
                else:
                    yield await self._say(phraser.flush(), request, usage)
                    yield part
        if rest := phraser.flush():
            yield await self._say(rest, request, usage)

    async def _say(self, phrase: str, request: Request, usage: Usage) -> Phrase:
        """A phrase is committed with all of its audio, so that after a takeover no voice has to resume in mid-word."""
        return Phrase(phrase, await speak(self._tts, self._to_say(phrase, request)) if phrase else b"", usage)

    def _to_say(self, phrase: str, request: Request) -> TTSRequest:
        config, cache_scope = request.config, request.tenant if request.verbatim else ""
        keeps_voice = any(each.voice for each in config.languages if each.code == request.language)
        language = self._language_to_speak(request)
        return TTSRequest(phrase, config.voice, config.speed, request.slack_ms(), cache_scope, language, keeps_voice)

    def _language_to_speak(self, request: Request) -> str | None:
        """A session with a voice of its choice and no `languages` speaks that voice's, until its caller changes."""
        config, own = request.config, self._tts.language_of(self._tts.voices.resolve(request.config.voice))
        named = config.transcription.codes[:1] if config.transcription else ()
        is_as_opened = not config.languages and request.language in (named or (self.language_for(None) or "en",))
        is_chosen = config.voice.lower() not in GENERIC_VOICES
        return own if is_as_opened and (not named or (own and is_chosen)) else request.language


def _cannot_say(letters: str) -> Refusal:
    return Refusal("unsupported_language", f"The voice cannot say '{letters[:20]}' or any such script.")


async def _verbatim(request: Request) -> AsyncGenerator[calls.ResponsePart, None]:
    yield Phrase(request.verbatim[len(request.spoken_text) :])


def _combined(by_sound: float | None, by_words: float) -> float:
    """Combine two probabilities that a turn has ended. Their errors are independent, so their odds are multiplied."""
    if by_sound is None:
        return by_words
    finished, unfinished = by_sound * by_words, (1 - by_sound) * (1 - by_words)
    return finished / (finished + unfinished) if finished else 0.0
