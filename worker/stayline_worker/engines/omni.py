"""An omni model behind a chat endpoint: it hears the caller's turn as audio, and answers with text and audio."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from stayline.audio import BYTES_PER_MS
from stayline_worker.engine import Capabilities, CutShort, EngineOptions, Phrase, Request, StartupError
from stayline_worker.engines.hearing import HearingEngine
from stayline_worker.engines.wordless_turns import with_prompting
from stayline_worker.models.chat.remote.completion import RemoteText
from stayline_worker.models.chat.remote.model import RemoteChat, Said
from stayline_worker.models.runtime.naming import model_name

# The text comes long before its audio, with nothing to align the two. People say about this much in a second.
_CHARS_PER_S = 15


class Omni(HearingEngine):
    """The recognizer is only for the client's transcripts, and for earlier turns. A reply does not wait for it."""

    adapter_id = "omni"

    def __init__(self, options: EngineOptions) -> None:
        if not options.llm_url:
            raise StartupError("The omni engine needs --llm-url.")
        super().__init__(options)
        self._chat = omni_chat(options)

    async def start(self) -> None:
        await self._chat.start()
        self.adapter_id = model_name(self._chat.model)
        await super().start()

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        return Capabilities(hears_audio=True, needs_words=False, judges_turns=True)

    def respond(self, request: Request) -> AsyncGenerator[Said, None]:
        return omni_reply(self._chat, request)

    def text_model(self) -> RemoteText:
        return omni_text(self._chat)


def omni_text(chat: RemoteChat) -> RemoteText:
    return RemoteText(chat.server, {"modalities": ["text"]})


def omni_chat(options: EngineOptions) -> RemoteChat:
    return RemoteChat(options, _omni_fields)


def _omni_fields(request: Request) -> dict[str, Any]:
    config = request.config
    return {
        "modalities": ["text", "audio"] if config.modality == "audio" else ["text"],
        "chat_template_kwargs": {"use_tts_template": config.extra_body.get("use_tts_template") is not False},
        "request_id": request.response_id,
    }


async def omni_reply(chat: RemoteChat, request: Request) -> AsyncGenerator[Said, None]:
    """Words are held back until their audio is likely to have come, so that history has only those that were heard."""
    if request.spoken_samples:
        yield CutShort()  # The same speech cannot be had twice.
        return
    held, credit, last = "", 0.0, Phrase()
    async with aclosing(chat.write(with_prompting(request))) as reply:
        async for said in reply:
            if isinstance(said, CutShort):
                yield Phrase(held, usage=last.usage)
                held = ""
            elif isinstance(said, Phrase) and request.config.modality == "audio":
                held, last = held + said.text, said
                credit += len(said.audio) / BYTES_PER_MS / 1000 * _CHARS_PER_S
                cut = len(held) if credit >= len(held) else max(held.rfind(" ", 0, int(credit) + 1), 0)
                said, held, credit = replace(said, text=held[:cut]), held[cut:], credit - cut
            yield said
    if held:
        yield Phrase(held, usage=last.usage)
