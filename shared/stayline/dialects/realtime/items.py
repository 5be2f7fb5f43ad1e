"""Conversation items as clients write them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from stayline.dialects.images import read_image_url
from stayline.domain.errors import Refusal
from stayline.domain.items import (
    Audio,
    FunctionCall,
    FunctionOutput,
    Item,
    McpApproval,
    MessageItem,
    Part,
    Reference,
    Role,
    ServerCall,
    Text,
    chars_of,
)
from stayline.domain.limits import MAX_CONTEXT_CHARS, MAX_IMAGES, MAX_TEXT_CHARS
from stayline.domain.validation import Id, LongText, Name, base64_bytes, missing, shorten, unsupported


class _Part(Struct):
    type: Name
    text: LongText | None = None
    transcript: LongText | None = None
    audio: str | None = None
    image_url: str | None = None
    detail: Literal["auto", "low", "high"] | None = None

    def read(self, role: Role, param: str) -> Part:
        if self.type == "input_image":
            if role != "user":
                raise Refusal("invalid_value", "Only a user's message can have an image.", f"{param}.type")
            url = self.image_url or missing(f"{param}.image_url")
            return read_image_url(url, self.detail or "auto", f"{param}.image_url")
        if self.type in ("input_text", "output_text", "text"):
            return Text(missing(f"{param}.text") if self.text is None else self.text)
        if self.type not in ("input_audio", "output_audio", "audio"):
            unsupported(f"content of type '{shorten(self.type)}'", f"{param}.type")
        if role != "user":
            # Clients replay an earlier conversation this way. Its words are all that the model needs.
            return Text(missing(f"{param}.transcript") if self.transcript is None else self.transcript)
        if self.transcript is None and not self.audio:
            missing(f"{param}.audio")
        return Audio(self.transcript)


class ItemFields(Struct):
    type: Name = "message"
    id: Id | None = None
    role: Role | None = None
    content: Annotated[list[_Part], Meta(max_length=64)] | None = None
    call_id: Id | None = None
    name: Id | None = None
    arguments: LongText | None = None
    output: LongText | None = None
    server_label: Id | None = None
    approval_request_id: Id | None = None
    approve: bool | None = None
    reason: LongText | None = None

    def item(self, param: str) -> Item:
        """An `id` or a `call_id` that the client left out is empty, for the session to choose."""
        if self.id == "root":
            raise Refusal("invalid_value", "'root' names the start of the conversation, not an item.", f"{param}.id")
        item_id = self.id or ""
        if self.type == "function_call":
            name = self.name or missing(f"{param}.name")
            return FunctionCall(item_id, self.call_id or "", name, self.arguments or "{}")
        if self.type == "function_call_output":
            call_id = self.call_id or missing(f"{param}.call_id")
            return FunctionOutput(item_id, call_id, missing(f"{param}.output") if self.output is None else self.output)
        if self.type == "mcp_approval_response":
            request_id = self.approval_request_id or missing(f"{param}.approval_request_id")
            approve = missing(f"{param}.approve") if self.approve is None else self.approve
            return McpApproval(item_id, request_id, approve, self.reason)
        if self.type == "mcp_call":  # From an earlier conversation. It is history, and is not run.
            label, name = self.server_label or missing(f"{param}.server_label"), self.name or missing(f"{param}.name")
            return ServerCall(item_id, label, name, self.arguments or "{}", self.output or "")
        if self.type != "message":
            unsupported(f"items of type '{shorten(self.type)}'", f"{param}.type")
        return self._message(item_id, param)

    def _message(self, item_id: str, param: str) -> MessageItem:
        role, parts = self.role or missing(f"{param}.role"), self.content or missing(f"{param}.content")
        _check_image_count(parts, f"{param}.content")
        content = tuple(part.read(role, f"{param}.content[{index}]") for index, part in enumerate(parts))
        if chars_of(message := MessageItem(item_id, role, content)) > MAX_TEXT_CHARS:
            raise Refusal("invalid_value", f"An item holds at most {MAX_TEXT_CHARS} characters.", f"{param}.content")
        return message

    def samples(self, param: str) -> bytes:
        """The audio that a user's message comes with."""
        if self.type != "message" or self.role != "user":
            return b""
        spoken = [(index, part) for index, part in enumerate(self.content or ()) if part.type.endswith("audio")]
        if any(part.audio for _, part in spoken[:-1]):
            unsupported("samples in any but the last audio part of an item", f"{param}.content")
        return b"".join(base64_bytes(part.audio or "", f"{param}.content[{index}].audio") for index, part in spoken)


def _check_image_count(parts: list[_Part], param: str) -> None:
    if sum(part.type == "input_image" for part in parts) > MAX_IMAGES:
        raise Refusal("invalid_value", f"'{param}' holds at most {MAX_IMAGES} images.", param)


def read_context(listed: list[ItemFields], param: str) -> tuple[Item | Reference, ...]:
    _check_image_count([part for fields in listed for part in fields.content or ()], param)
    context: list[Item | Reference] = []
    for index, fields in enumerate(listed):
        where = f"{param}[{index}]"
        if fields.type == "item_reference":
            context.append(Reference(fields.id or missing(f"{where}.id")))
            continue
        item = fields.item(where)
        if isinstance(item, MessageItem) and any(isinstance(p, Audio) and p.transcript is None for p in item.content):
            unsupported("audio without a transcript here: create the item, and refer to it", where)
        context.append(item)
    if sum(chars_of(item) for item in context if not isinstance(item, Reference)) > MAX_CONTEXT_CHARS:
        raise Refusal("invalid_value", f"'{param}' holds at most {MAX_CONTEXT_CHARS} characters.", param)
    return tuple(context)
