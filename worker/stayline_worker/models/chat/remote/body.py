"""The body of a chat-completions request for one reply."""

import base64
from collections.abc import Sequence

import msgspec

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.domain.chat import add_message
from stayline.domain.config import Config, NamedTool
from stayline.domain.validation import Json
from stayline_worker.engine import Message

# The keys of `extra_body` that are not passed on.
_WITHHELD = frozenset(
    {
        # The session's own bookkeeping. So is every key that begins with one of the prefixes below.
        *("auto_response", "full_duplex", "native_duplex", "minicpmo45_native_duplex"),
        *("playback_commit_policy", "use_tts_template", "force_listen_count"),
        # What we set ourselves, and rely on.
        *("model", "messages", "stream", "stream_options", "n", "tools", "tool_choice", "modalities", "request_id"),
        *("continue_final_message", "add_generation_prompt", "echo", "use_beam_search"),
        # With these a client could rewrite the prompt, jump the queue, or have the server contact a host of its choice.
        *("chat_template", "chat_template_kwargs", "documents", "priority", "kv_transfer_params", "ec_transfer_params"),
        *("vllm_xargs", "logits_processors", "mm_processor_kwargs", "media_io_kwargs", "lora", "extra_body"),
        *("mm_payload", "session_id"),
        # The reply would swell with what no caller is shown.
        "prompt_logprobs",
    }
)
_WITHHELD_PREFIXES = ("realtime_", "overlap_", "duplex_", "return_")
_NO_OUTPUT_YET = "(No result yet.)"
# What an omni model is sent. Its encoder takes no more, and the request is a third smaller.
_TURN_AUDIO = AudioFormat("wav", 16_000)


def chat_body(model: str, config: Config, messages: Sequence[Message]) -> Json:
    system = [{"role": "system", "content": config.instructions}] if config.instructions else []
    sampling = {"temperature": config.temperature, "max_tokens": config.max_output_tokens}
    body: Json = {name: value for name, value in sampling.items() if value is not None}
    body |= {
        key: value
        for key, value in config.extra_body.items()
        if key not in _WITHHELD and not key.startswith(_WITHHELD_PREFIXES)
    }
    if config.tools:
        body["tools"] = [{"type": "function", "function": msgspec.to_builtins(tool)} for tool in config.tools]
        choice = config.tool_choice
        named = isinstance(choice, NamedTool)
        body["tool_choice"] = {"type": "function", "function": msgspec.to_builtins(choice)} if named else choice
        if not config.parallel_tool_calls:
            body["parallel_tool_calls"] = False
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    return body | {"model": model, "messages": system + _chat_messages(messages), **streamed}


def _chat_messages(messages: Sequence[Message]) -> list[Json]:
    """Servers insist that each call has its output right after it, and many templates that roles alternate."""
    chat: list[Json] = []
    unanswered: list[str] = []

    def close_calls() -> None:
        chat.extend({"role": "tool", "tool_call_id": call_id, "content": _NO_OUTPUT_YET} for call_id in unanswered)
        unanswered.clear()

    for message in messages:
        if message.role == "tool" and message.call_id in unanswered:
            unanswered.remove(message.call_id)
            chat.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
        elif message.role == "tool":
            close_calls()
            add_message(chat, "user", f"(The call {message.call_id} has now returned: {message.text})", separator="\n")
        elif message.text.strip() or message.audio or message.calls:
            close_calls()
            add_message(chat, message.role, _content(message), separator="\n")
            if message.calls:
                chat[-1]["tool_calls"] = [
                    {
                        "id": call.call_id,
                        "type": "function",
                        "function": {"name": call.name, "arguments": call.arguments},
                    }
                    for call in message.calls
                ]
                unanswered.extend(call.call_id for call in message.calls)
    close_calls()
    return chat


def _content(message: Message) -> str | list[Json]:
    if not message.audio:
        return message.text.strip()
    wav = base64.b64encode(convert(message.audio, NATIVE, _TURN_AUDIO)).decode()
    typed = [{"type": "text", "text": message.typed}] if message.typed else []
    return [*typed, {"type": "input_audio", "input_audio": {"data": wav, "format": "wav"}}]


def newest(messages: Sequence[Message], most_chars: int) -> list[Message]:
    """Leave out the oldest turns until the rest fit. System messages stay, and so does the caller's last."""
    starts = [index for index, message in enumerate(messages) if message.role == "user"]
    size, start = size_of(messages), 0
    for following in starts:
        if size <= most_chars:
            break
        size -= size_of([message for message in messages[start:following] if message.role != "system"])
        start = following
    return [message for index, message in enumerate(messages) if index >= start or message.role == "system"]


def size_of(messages: Sequence[Message]) -> int:
    """In characters, with some for what a template adds to each message."""
    return sum(len(message.text) + sum(len(call.arguments) for call in message.calls) + 16 for message in messages)
