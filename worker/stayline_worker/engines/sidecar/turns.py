"""A sidecar's model that answers whole turns, such as Qwen3-Omni, as a chat model.

Such a model reads the conversation anew for each reply anyway. So each reply has a session of its own, which is given
the conversation as we have it. Nothing is lost with a sidecar, and a call has a place there only while it is answered.
"""

import asyncio
import base64
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace

from stayline import audio
from stayline.audio import sound
from stayline.audio.formats import Conversion
from stayline.domain.limits import MAX_TURN_MS
from stayline.domain.validation import Json
from stayline.runtime.tasks import cancel
from stayline_worker.engine import CutShort, EngineError, EngineOptions, Message, Request, Tool, ToolCall
from stayline_worker.engines.sidecar.data_plane import AUDIO_DELTA, calls_in, decode_audio, words_in
from stayline_worker.engines.sidecar.models import DuplexModel
from stayline_worker.engines.sidecar.prompts import as_function, escaped, with_recap
from stayline_worker.engines.sidecar.sidecar_socket import ConnectionLost, SessionRefused, SidecarSocket, open_session
from stayline_worker.llm.base import LLM, ChatEvent, ChatRequest, Delta
from stayline_worker.llm.history import as_chat, in_strict_order

# The plugin shows the model its last 16 items, among which may be our cues and the turn's audio.
_MAX_MESSAGES = 12
# What a session of the sidecar holds.
_MAX_IMAGES, _MAX_IMAGE_URL_CHARS = 8, 4 * 1024 * 1024
_MAX_REPLY_BYTES = 300_000 * audio.BYTES_PER_MS
# A slow rate of speech, so that the words before a tool call are not cut off.
_MS_PER_CHAR = 80
_MUST_CALL = "Answer the last message with a tool call."


class SidecarChat(LLM):
    def __init__(self, options: EngineOptions, url: str, model: DuplexModel) -> None:
        super().__init__(options)
        self.name, self._url, self._model = model.name, url, model
        self.sees_images = model.sees_images

    async def generate(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        """The reply is read as fast as it comes: the sidecar fails a session that is read at the pace of speech."""
        parts: asyncio.Queue[ChatEvent | None] = asyncio.Queue()
        reading = asyncio.create_task(self._ask(request, parts))
        reading.add_done_callback(lambda _: parts.put_nowait(None))
        try:
            while part := await parts.get():
                yield part
            reading.result()
        finally:
            await cancel([reading])

    async def _ask(self, request: ChatRequest, parts: asyncio.Queue[ChatEvent | None]) -> None:
        assert request.voice_call is not None
        config, chat = request.voice_call.config, self._chat_of(request.voice_call, must_call=request.must_call)
        offered = (Tool(tool["name"], tool.get("description"), tool.get("parameters")) for tool in request.offered)
        settings = {
            "modalities": ["audio", "text"] if config.modality == "audio" else ["text"],
            "instructions": escaped(chat.pop(0)["content"]) if chat[0]["role"] == "system" else None,
            "temperature": config.temperature,
            "max_output_tokens": request.max_tokens,
            "tools": list(map(as_function, offered)),
        }
        socket = await open_session(self._url, self._model, settings)
        try:
            for event in (*_item_events(chat), *_audio_events(chat), {"type": "response.create"}):
                await socket.send(event)
            await _read_reply(socket, parts, may_call=bool(request.offered))
        except ConnectionLost:
            raise EngineError("engine_unavailable", "The model's server has broken off the reply.") from None
        finally:
            await socket.end()

    def _chat_of(self, call: Request, *, must_call: bool) -> list[Json]:
        """The last messages as they are. Of earlier ones, the words join the instructions and the images stay."""
        start = _window_start(messages := _with_only_last_audio(call.messages))
        earlier = [each for each in messages[:start] if each.role != "system"]
        given = [
            Message("system", with_recap(call.config.instructions, earlier, self._model.recap_chars)),
            *(each for each in messages[:start] if each.role == "system" and not each.is_knowledge),
            Message("system", _MUST_CALL if must_call else ""),
            Message("user", "", images=tuple(image for each in earlier for image in each.images)),
        ]
        return in_strict_order(as_chat([*given, *messages[start:]]))


def _window_start(messages: Sequence[Message]) -> int:
    start = max(len(messages) - _MAX_MESSAGES, 0)
    return next((at for at in range(start, len(messages)) if messages[at].role == "user"), start) if start else 0


def _with_only_last_audio(messages: Sequence[Message]) -> list[Message]:
    """The model takes audio only as its last input. A turn before a reply of its own is given in words, if any."""
    last_reply = max((at for at, message in enumerate(messages) if message.role == "assistant"), default=-1)
    return [replace(each, audio=b"") if at < last_reply and each.text else each for at, each in enumerate(messages)]


def _parts_of(message: Json, kind: str) -> list[Json]:
    content = message["content"] or ""
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    return [part for part in parts if part["type"] == kind]


def _item_events(chat: Sequence[Json]) -> Iterator[Json]:
    urls = _images_that_fit(chat)
    for message in chat:
        role, text_type = ("assistant", "output_text") if message["role"] == "assistant" else ("user", "input_text")
        content = [{"type": "input_image", "image_url": url} for url in _image_urls(message) if url in urls]
        content += [{"type": text_type, "text": text}] if (text := _text_of(message)) else []
        if content:
            yield {"type": "conversation.item.create", "item": {"type": "message", "role": role, "content": content}}


def _text_of(message: Json) -> str:
    """The sidecar takes an output only for a call of the same session, so both are written as Qwen's template would."""
    text = escaped("\n".join(part["text"] for part in _parts_of(message, "text")).strip())
    if message["role"] == "tool":
        return f"<tool_response>\n{text}\n</tool_response>"
    for function in (call["function"] for call in message.get("tool_calls", ())):
        written = escaped(f'{{"name": "{function["name"]}", "arguments": {function["arguments"]}}}')
        text = f"{text}\n<tool_call>\n{written}\n</tool_call>".lstrip()
    return text


def _audio_events(chat: Sequence[Json]) -> Iterator[Json]:
    turns = [part["input_audio"]["data"] for message in chat for part in _parts_of(message, "input_audio")]
    for wav in turns:
        pcm, rate = sound.read(base64.b64decode(wav), MAX_TURN_MS // 1000 + 1)
        encoded = {"audio": base64.b64encode(pcm).decode(), "format": "pcm16", "sample_rate_hz": rate}
        # Without `is_speech`, the sidecar would drop a turn that is quiet.
        yield {"type": "input_audio_buffer.append", **encoded, "is_speech": True}
    if turns:
        yield {"type": "input_audio_buffer.commit"}


def _image_urls(message: Json) -> list[str]:
    return [part["image_url"]["url"] for part in _parts_of(message, "image_url")]


def _images_that_fit(chat: Sequence[Json]) -> list[str]:
    urls = [url for message in chat for url in _image_urls(message)][-_MAX_IMAGES:]
    while sum(map(len, urls)) > _MAX_IMAGE_URL_CHARS:
        del urls[0]
    return urls


async def _read_reply(socket: SidecarSocket, parts: asyncio.Queue[ChatEvent | None], *, may_call: bool) -> None:
    """The model also speaks a tool call's markup. So audio waits for words, and after a call is cut to their length."""
    conversion, held, given_bytes, chars = Conversion(), b"", 0, 0
    calls: list[ToolCall] = []
    while given_bytes + len(held) < _MAX_REPLY_BYTES:
        event = await socket.receive()
        if event["type"] in ("error", "session.closed"):
            error = SessionRefused(event)
            code = "invalid_tool_call" if error.code == "invalid_function_call" else "backend_error"
            raise EngineError(code, f"The model's server failed on the reply: {error} ({error.code})")
        if made := calls_in(event):
            calls += (ToolCall(call.name, call.arguments) for call in made)
        elif event["type"] == "response.done":
            break
        elif event["type"] == AUDIO_DELTA:
            conversion, pcm = decode_audio(conversion, event)
            held += pcm
        words = words_in(event)
        chars += len(words.strip() if not chars else words)
        is_limited = calls or (may_call and not chars)
        room = max(chars * _MS_PER_CHAR * audio.BYTES_PER_MS - given_bytes, 0) if is_limited else len(held)
        pcm, held = held[:room], held[room:]
        if words or pcm:
            given_bytes += len(pcm)
            parts.put_nowait(Delta(words, audio=pcm))
    else:
        parts.put_nowait(CutShort())
    for call in calls:
        parts.put_nowait(call)
