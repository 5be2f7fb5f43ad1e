"""One model behind a chat endpoint, which hears the caller's turn as audio and answers with text and audio."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import msgspec

from stayline.audio import BYTES_PER_MS
from stayline.domain.names import GENERIC_VOICES
from stayline.domain.validation import Json
from stayline_worker.engine import Capabilities, CutShort, EngineOptions, Phrase, Request, StartupError
from stayline_worker.engines.hearing import HearingEngine
from stayline_worker.inference.naming import VoiceNames, model_name
from stayline_worker.llm import LLM, calls
from stayline_worker.llm.calls import ResponsePart
from stayline_worker.llm.jobs import ChatTextModel
from stayline_worker.llm.wordless_turns import with_silence_prompt
from stayline_worker.plugins.providers import LLM_SEAM
from stayline_worker.text import TextModel

# The text comes long before its audio, with nothing to align the two. So we assume an ordinary rate of speech.
_CHARS_PER_S = 15


class Omni(HearingEngine):
    """The recognizer only gives the client its transcripts and the model its history. A reply does not wait for it."""

    adapter_id = "omni"

    def __init__(self, options: EngineOptions) -> None:
        if not options.llm_url:
            raise StartupError("The omni engine needs --llm-url.")
        super().__init__(options)
        self._chat = OmniChat(options)

    async def start(self) -> None:
        await self._chat.start()
        self.adapter_id = model_name(self._chat.llm.name)
        await super().start()

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        hearing = Capabilities(hears_audio=True, needs_words=False, judges_turns=True, takes_hints=True)
        hearing = msgspec.structs.replace(hearing, streams_turns=self._stt.streams)
        hearing = msgspec.structs.replace(hearing, finds_language=True, heard_languages=self._heard_languages)
        hearing = msgspec.structs.replace(hearing, sees_images=self._chat.llm.sees_images)
        voices = self._chat.voices
        return msgspec.structs.replace(
            hearing, voices=voices.names, voice_aliases=voices.aliases, meters_transcripts=self._meters_transcripts
        )

    def respond(self, request: Request) -> AsyncGenerator[ResponsePart, None]:
        return self._chat.respond(with_silence_prompt(request), request.language)

    def text_model(self) -> TextModel:
        return self._chat.text_model()


class OmniChat:
    """The chat model with its audio: the requests' further fields, and the timing of the words."""

    def __init__(self, options: EngineOptions, llm: LLM | None = None) -> None:
        self.llm, self.voices = llm or LLM_SEAM.load(options), VoiceNames(options.tts_voice)

    async def start(self) -> None:
        await self.llm.start()

    def text_model(self) -> ChatTextModel:
        return ChatTextModel(self.llm, {"modalities": ["text"]})

    async def respond(self, request: Request, language: str | None = None) -> AsyncGenerator[ResponsePart, None]:
        """Hold words back until their audio has probably come, so that the history has only words that were heard."""
        if request.spoken_samples:
            yield CutShort()  # The model cannot continue its audio after a takeover.
            return
        config = request.config
        fields = {
            "modalities": ["text", "audio"] if config.modality == "audio" else ["text"],
            "chat_template_kwargs": {"use_tts_template": config.extra_body.get("use_tts_template") is not False},
            "request_id": request.response_id,
            **(self._voice_fields(config.voice) if config.modality == "audio" else {}),
        }
        held, due_chars, last = "", 0.0, Phrase()
        async with aclosing(calls.respond(self.llm, request, fields, language)) as parts:
            async for part in parts:
                if isinstance(part, CutShort):
                    yield Phrase(held, usage=last.usage)
                    held = ""
                elif isinstance(part, Phrase) and config.modality == "audio":
                    held, last = held + part.text, part
                    due_chars += len(part.audio) / BYTES_PER_MS / 1000 * _CHARS_PER_S
                    cut = len(held) if due_chars >= len(held) else max(held.rfind(" ", 0, int(due_chars) + 1), 0)
                    part, held, due_chars = replace(part, text=held[:cut]), held[cut:], due_chars - cut
                yield part
        if held:
            yield Phrase(held, usage=last.usage)

    def _voice_fields(self, asked: str) -> Json:
        """vllm-omni takes a speaker in `voice`, and refuses OpenAI's names there. Other servers read `audio`."""
        is_vllm, voice = self.llm.is_vllm, self.voices.resolve(asked)
        if not (voice or asked.lower() == "default" or (is_vllm and asked.lower() in GENERIC_VOICES)):
            voice = asked  # The operator has listed none, so the server is the judge.
        if not voice:
            return {}
        return {"voice": voice} if is_vllm else {"voice": voice, "audio": {"voice": voice, "format": "pcm16"}}
