"""Joins the four models into an engine."""

import logging
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import transformers

from stayline.config import Capabilities, Config
from stayline.errors import Refusal
from stayline_worker.engine import CutShort, EngineOptions, Judgement, Message, Phrase, Request, ToolCall
from stayline_worker.engines.cascade import files, runtime, tool_calls, vad
from stayline_worker.engines.cascade.chat import ChatModel, Draft
from stayline_worker.engines.cascade.finality import Finality
from stayline_worker.engines.cascade.phrases import Phraser
from stayline_worker.engines.cascade.recognizer import Recognizer
from stayline_worker.engines.cascade.voice import Voice
from stayline_worker.engines.lane import Lane

log = logging.getLogger(__name__)

_AFTER_SILENCE = Message(
    "user", 'The user has been silent for a while. Reply with "Are you still there?" or a similar short question.'
)


class Cascade:
    name = "cascade"
    capabilities = Capabilities(judges_turns=True)

    def __init__(self, options: EngineOptions) -> None:
        self._options = options
        # Detection has a lane to itself, so that an interruption is heard while the large models are busy.
        self._detecting = Lane("detection")
        self._thinking = Lane("recognition and chat")
        self._speaking = Lane("speech")

    async def start(self) -> None:
        options = self._options
        found = files.fetch(options)
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        torch.set_num_threads(runtime.TORCH_THREADS)
        log.info(
            "Loading %s, %s and %s on %s",
            options.asr_model,
            options.llm_model,
            options.tts_voice,
            runtime.device(),
        )
        self._silero = vad.Silero()
        # Each model runs once: a first call is slow, and a model that cannot run should fail here.
        with files.explained(f"load the voice {options.tts_voice!r}"):
            loaded = {path: Voice(path) for path in set(found.voices.values())}
            self._voices = {name: loaded[path] for name, path in found.voices.items()}
            self._voice = next(iter(self._voices.values()))
            for voice in loaded.values():
                voice.speak("Hello.")
        with files.explained(f"load the model {options.asr_model!r}"):
            self._recognizer = Recognizer(found.asr, self._silero)
            language = self._recognizer.language_code(self._voice.language)
            self._recognizer.recognize(np.zeros(vad.RATE, np.float32), language)
        with files.explained(f"load the model {options.llm_model!r}"):
            self._chat = self._tool_chat = _warm(ChatModel(found.llm))
            self._finality = Finality(self._chat)
        if found.tool_llm:
            with files.explained(f"load the model {options.tool_model!r}"):
                self._tool_chat = _warm(ChatModel(found.tool_llm))
                if not self._tool_chat.prompter.knows_tools:
                    raise ValueError(f"its chat template has no {tool_calls.OPEN} tags")

    def detector(self) -> vad.SileroDetector:
        return vad.SileroDetector(self._silero, self._detecting)

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        # Whisper's own guess is often wrong for a short turn. The voice's language is the better one.
        code = self._recognizer.language_code(language or self._voice.language)
        parts = await self._thinking.run(partial(self._recognizer.split, pcm))
        return " ".join([await self._thinking.run(partial(self._recognizer.recognize, part, code)) for part in parts])

    async def judge(self, pcm: bytes, language: str | None) -> Judgement:
        transcript = await self.transcribe(pcm, language)
        return Judgement(await self._thinking.run(partial(self._finality.of, transcript)), transcript)

    async def respond(self, request: Request) -> AsyncGenerator[Phrase | ToolCall | CutShort, None]:
        if request.after_silence:
            request = replace(request, messages=[*request.messages, _AFTER_SILENCE])
        elif _only_noise(request):
            return
        draft = await self._thinking.run(partial(Draft, self._model_for(request), request), slack_ms=request.slack_ms())
        yield Phrase(usage=draft.usage)
        reader, phraser = tool_calls.CallReader(request.config), Phraser()
        while not (draft.complete or draft.out_of_tokens or reader.has_enough):
            text = reader.feed(await self._thinking.run(draft.step, slack_ms=request.slack_ms()))
            for phrase in [text] if request.config.modality == "text" else phraser.feed(text):
                yield await self._say(phrase, request, draft)
        yield await self._say(phraser.flush() + reader.flush(), request, draft)
        complete = draft.complete or reader.has_enough
        for call in reader.calls(complete=complete):
            yield call
        if not complete:
            yield CutShort("max_output_tokens")

    def _model_for(self, request: Request) -> ChatModel:
        if not tool_calls.offered(request.config):
            # The model that made a call is also the one that knows what to make of its output.
            return self._tool_chat if request.messages and request.messages[-1].role == "tool" else self._chat
        if not self._tool_chat.prompter.knows_tools:
            raise Refusal("unsupported_parameter", "This server's chat model cannot call tools.", "tools")
        return self._tool_chat

    async def _say(self, phrase: str, request: Request, draft: Draft) -> Phrase:
        config = request.config
        if config.modality == "text" or not phrase:
            return Phrase(phrase, usage=draft.usage)
        step = partial(self._voices.get(config.voice.lower(), self._voice).speak, phrase, config.speed)
        return Phrase(phrase, await self._speaking.run(step, slack_ms=request.slack_ms()), draft.usage)


def _warm(chat: ChatModel) -> ChatModel:
    Draft(chat, Request(Config(Cascade.name), [Message("user", "Hello.")])).step()
    return chat


def _only_noise(request: Request) -> bool:
    """Whether the caller's last turn had no words, and no earlier one is waiting for an answer."""
    messages = [message for message in request.messages if message.role != "system"]
    if not messages or messages[-1].role != "user":
        return False
    worded = [message for message in messages if message.text.strip() or message.calls]
    return not worded or worded[-1].role == "assistant"
