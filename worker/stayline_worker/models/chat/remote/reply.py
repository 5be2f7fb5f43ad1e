"""Makes sense of a chat server's payloads, one by one. Whatever has an unexpected type is passed over."""

import binascii

from stayline.audio.formats import NATIVE, AudioFormat, Conversion
from stayline.audio.sound import read_wav
from stayline.domain.errors import Problem
from stayline.domain.limits import MAX_TEXT_CHARS
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, EngineError, Notice, Phrase, ToolCall, Usage
from stayline_worker.models.chat.remote.deltas import Calls, Thoughts, count, get


class ChatReply:
    def __init__(self) -> None:
        self.usage = Usage()
        self.finish_reason: str | None = None
        # Whether the model has written anything, be it only thoughts. From then on a request cannot be tried again.
        self.begun = False
        self._calls = Calls()
        self._thoughts = Thoughts()
        self._conversion = Conversion()

    def take(self, payload: Json) -> list[Phrase | Notice]:
        said: list[Phrase | Notice] = []
        if stages := get(get(payload, "metrics", dict), "stage_metrics", dict):
            said.append(Notice(stage_metrics=stages))
        if (modality := payload.get("modality")) not in (None, "text", "audio"):
            problem = Problem("unsupported_response_modality", "The model sent neither text nor audio.", "server_error")
            return [*said, Notice(problem)]
        if usage := get(payload, "usage", dict):
            self.usage = Usage(count(usage, "prompt_tokens"), count(usage, "completion_tokens"))
        if not isinstance(choices := payload.get("choices"), list):
            return said if usage else [*said, Notice(payload=payload)]
        for choice in choices:
            delta = get(choice, "delta", dict) or get(choice, "message", dict)
            said += self._take_delta(delta, spoken=modality == "audio")
            if (reason := get(choice, "finish_reason", str)) and modality != "audio":
                self.finish_reason = reason
        return said

    def _take_delta(self, delta: Json, *, spoken: bool) -> list[Phrase]:
        # vllm-omni puts audio where the text would be, and OpenAI beside it.
        content, sound = get(delta, "content", str) or get(delta, "refusal", str), get(delta, "audio", dict)
        text = get(sound, "transcript", str) + ("" if spoken else self._thoughts.feed(content)[1])
        if len(text) > MAX_TEXT_CHARS:
            raise EngineError("backend_error", f"The model's server sent over {MAX_TEXT_CHARS} characters at once.")
        pcm = self._samples(content if spoken and content else get(sound, "data", str))
        self._calls.take(delta)
        if not any(delta.get(name) for name in delta.keys() - {"role"}):
            return []
        self.begun = True
        # Until the server says, each delta counts as a token. So a cancelled response has a usage too.
        self.usage = Usage(self.usage.input_tokens, self.usage.output_tokens + (self.usage.input_tokens == 0))
        return [Phrase(text, pcm, self.usage)]

    def _samples(self, encoded: str) -> bytes:
        if not encoded:
            return b""
        try:
            data, source = binascii.a2b_base64(encoded), NATIVE
            if data.startswith(b"RIFF"):
                data, rate = read_wav(data)
                source = AudioFormat("pcm16", rate)
        except ValueError as error:
            raise EngineError("backend_error", f"The model's audio cannot be read: {error}.") from None
        conversion = self._conversion if self._conversion.source == source else Conversion(source)
        self._conversion, pcm = conversion.feed(data)
        return pcm

    def ending(self) -> list[Phrase | ToolCall | CutShort]:
        """What is left to say when the server has said all."""
        return [Phrase(self._thoughts.flush()[1], usage=self.usage), *self._calls.ending(self.finish_reason)]
