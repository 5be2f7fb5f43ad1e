"""The items of a conversation, and the form in which they are stored."""

import enum
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

Role = Literal["system", "user", "assistant"]
# How a message of the keys that a caller has pressed begins.
KEYPAD_PREFIX = "(Pressed on the keypad: "
_BROKEN_TURN = "(The line dropped out while the caller spoke. Ask them to say it again.)"

ItemStatus = Literal["in_progress", "completed", "incomplete"]
# What a message is, besides plain dialogue: a holding phrase or an apology; one of the application's two kinds of note,
# or the assistant's words about it; a delegate's answer as it was spoken; the assistant's words about a pending call.
Purpose = Literal["dialogue", "filler", "commentary", "thinking", "result", "read_back"]


class Text(Struct, frozen=True, tag="text"):
    text: str


class Audio(Struct, frozen=True, tag="audio", omit_defaults=True):
    """The words of some speech."""

    transcript: str | None = None
    # Where each phrase ends, as (samples, characters). Only an assistant's speech has marks.
    marks: tuple[tuple[int, int], ...] = ()
    # How much was played (None for all of it), and how we know.
    heard_samples: int | None = None
    heard_by: Literal["clock", "ack", "truncate"] = "clock"
    # The highest `played_ms` that the client has reported. It may be ahead of what the client has committed to.
    played_ms: int = 0
    # Where the samples begin among the session's retained speech, if they were put there.
    retained_at: int | None = msgspec.field(default=None, name="recorded_at")
    # Where the transcript has a holding phrase that was said while its model was slow, as (start, end).
    fillers: tuple[tuple[int, int], ...] = ()

    @property
    def text(self) -> str:
        """The words that were heard. Within a phrase they are taken to be evenly spread."""
        transcript = self.transcript or ""
        if self.heard_samples is None:
            return transcript
        start_sample = start_char = 0
        for end_sample, end_char in self.marks:
            if self.heard_samples < end_sample:
                share = (self.heard_samples - start_sample) / (end_sample - start_sample)
                cut = start_char + int(share * (end_char - start_char))
                return transcript[: _word_boundary(transcript, start_char, cut)].rstrip()
            start_sample, start_char = end_sample, end_char
        return transcript if self.heard_samples else ""

    def without_fillers(self, text: str) -> str:
        """`text` is the transcript, or a beginning of it."""
        for start, end in reversed(self.fillers):
            text = text[:start] + text[end:]
        return text


def _word_boundary(text: str, lowest: int, position: int) -> int:
    while position > lowest and not text[position].isspace():
        position -= 1
    return position


class Image(Struct, frozen=True, tag="image", omit_defaults=True):
    """A picture in a user's message."""

    # The digest of its JPEG. It is empty, and `data` is the client's own file, until a gateway has prepared that.
    id: str = ""
    width: int = 0
    height: int = 0
    detail: Literal["auto", "low", "high"] = "auto"
    # It is what a camera or a shared screen showed while the caller spoke, and may have nothing to do with the words.
    is_frame: bool = False
    # The JPEG, upright and without metadata. A stored item lacks it: each image is stored once, under its id.
    data: bytes = b""


class FramesWanted(enum.IntEnum):
    """What a session needs of its caller's camera."""

    # The model cannot see.
    NEVER = 0
    WITH_TURNS = 1
    # About one each second: the caller is speaking, or the model streams.
    NOW = 2


Part = Text | Audio | Image


class MessageItem(Struct, frozen=True, tag="message"):
    id: str
    role: Role
    content: tuple[Part, ...]
    status: ItemStatus = "completed"
    purpose: Purpose = "dialogue"
    # Of a caller's turn: its language, unless that is the call's only one; and the language in which the model is told
    # to answer it, if the model needs telling.
    language: str = ""
    reply_language: str = ""

    @property
    def is_filler(self) -> bool:
        return self.purpose == "filler"

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.words)

    @property
    def words(self) -> list[Text | Audio]:
        return [part for part in self.content if not isinstance(part, Image)]

    @property
    def images(self) -> list[Image]:
        return [part for part in self.content if isinstance(part, Image)]

    @property
    def is_interrupted(self) -> bool:
        cut = (part for part in self.content if isinstance(part, Audio) and part.heard_samples is not None)
        return self.status == "incomplete" or any(part.text != part.transcript for part in cut)

    @property
    def is_broken(self) -> bool:
        """Whether it is a turn of the caller's from which some audio may be missing."""
        return self.role == "user" and self.status == "incomplete"

    @property
    def own_text(self) -> str:
        """The text as a model is shown it, which must not learn to say holding phrases, nor use a part of a number."""
        if self.is_broken:
            return _BROKEN_TURN
        return "\n".join(
            part.without_fillers(part.text) if isinstance(part, Audio) else part.text for part in self.words
        )

    @property
    def audio_index(self) -> int:
        """The index of the last audio part, the only one that can have samples. -1 if it has none."""
        return max((index for index, part in enumerate(self.content) if isinstance(part, Audio)), default=-1)

    @property
    def audio(self) -> Audio | None:
        return next((part for part in reversed(self.content) if isinstance(part, Audio)), None)

    def with_audio(self, **changes: Any) -> "MessageItem":
        index, content = self.audio_index, self.content
        return replace(self, content=(*content[:index], replace(content[index], **changes), *content[index + 1 :]))


class FunctionCall(Struct, frozen=True, tag="function_call"):
    id: str
    call_id: str
    name: str
    arguments: str
    # The response that made it, which groups parallel calls. None if the client added it.
    response_id: str | None = None
    # What the model has given with the call, and wants back with it. No client is shown it.
    signature: str = ""


class FunctionOutput(Struct, frozen=True, tag="function_call_output"):
    id: str
    call_id: str
    output: str


class McpListing(Struct, frozen=True, tag="mcp_list_tools"):
    id: str
    server_label: str
    # Each has a name, a description, an `input_schema` and annotations.
    tools: tuple[dict[str, Any], ...] = ()
    error: str | None = None


class ServerCall(Struct, frozen=True, tag="mcp_call"):
    """A call to a tool that Stayline runs, as against a client's function. It ends with an output or an error.

    OpenAI's protocol has one type of item for these, `mcp_call`, so that is what clients see for every `kind`.
    """

    id: str
    server_label: str
    name: str
    arguments: str
    output: str | None = None
    error: str | None = None
    approval_request_id: str | None = None
    kind: Literal["mcp", "phone", "delegation", "http", "hand_off"] = "mcp"
    signature: str = ""

    @property
    def has_ended(self) -> bool:
        return self.output is not None or self.error is not None

    @property
    def is_agents(self) -> bool:
        """Whether the tool is an agent's own. Its label is then the agent's name, and no part of the tool's."""
        return self.kind in ("http", "hand_off")


class McpApprovalRequest(Struct, frozen=True, tag="mcp_approval_request"):
    id: str
    server_label: str
    name: str
    arguments: str
    signature: str = ""


class McpApproval(Struct, frozen=True, tag="mcp_approval_response"):
    id: str
    approval_request_id: str
    approve: bool
    reason: str | None = None


ServerItem = McpListing | ServerCall | McpApprovalRequest | McpApproval
Item = MessageItem | FunctionCall | FunctionOutput | ServerItem


class Reference(Struct, frozen=True, tag="item_reference"):
    """Stands for an item of the conversation in a response's own context."""

    id: str


def item_id_of(response_id: str) -> str:
    """The id of a response's message. vllm-omni's client works it out the same way."""
    return f"item_{response_id}"


def is_delegation(item: Item) -> bool:
    return isinstance(item, ServerCall) and item.kind == "delegation"


def chars_of(item: Item) -> int:
    if isinstance(item, MessageItem):
        return sum(len(part.transcript or "") if isinstance(part, Audio) else len(part.text) for part in item.words)
    if isinstance(item, ServerItem):
        return len(msgspec.json.encode(item))
    return len(item.arguments + item.signature if isinstance(item, FunctionCall) else item.output)


def erased(item: Item) -> Item:
    """The item without its words and images. A message keeps the words' length, to which its marks refer."""
    if not isinstance(item, MessageItem):
        blanks = {"arguments": "{}", "output": "", "error": "", "reason": "", "signature": ""}
        return replace(item, **{name: blank for name, blank in blanks.items() if getattr(item, name, None)})
    content = (
        Text("*" * len(part.text))
        if isinstance(part, Text)
        else replace(part, transcript=part.transcript and "*" * len(part.transcript))
        for part in item.words
    )
    return replace(item, content=tuple(content))


class _Link(Struct, frozen=True):
    """Items are stored as a linked list, so that an insertion rewrites two of them and no more."""

    item: Item
    previous_id: str | None


def pack_item(item: Item, previous_id: str | None) -> bytes:
    return msgspec.json.encode(_Link(item, previous_id))


def unpack_items(stored: Iterable[bytes]) -> list[Item]:
    """Put stored items back in the order of the conversation."""
    links = (msgspec.json.decode(data, type=_Link) for data in stored)
    following = {link.previous_id: link.item for link in links}
    items: list[Item] = []
    while following:
        items.append(following.pop(items[-1].id if items else None))
    return items
