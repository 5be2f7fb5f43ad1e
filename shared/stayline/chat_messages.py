"""The messages of a chat-completions request."""

import base64
from collections.abc import Iterable

from stayline.domain.items import Image
from stayline.domain.validation import Json

Content = str | list[Json]


def add_message(messages: list[Json], role: str, content: Content, *, separator: str) -> None:
    """Many chat templates insist that roles alternate, so a message joins the last one if that has the same role."""
    if not messages or messages[-1]["role"] != role:
        messages.append({"role": role, "content": content})
    elif isinstance(earlier := messages[-1]["content"], str) and isinstance(content, str):
        messages[-1]["content"] = separator.join(filter(None, (earlier, content)))
    else:
        messages[-1]["content"] = as_parts(earlier) + as_parts(content)


def tool_call(call_id: str, name: str, arguments: str, signature: str = "") -> Json:
    """`signature` is our own field. A chat server gets it in the place where its model has given it."""
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return call | {"signature": signature} if signature else call


def as_parts(content: Content) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def data_url(image: Image) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(image.data).decode()}"


def bytes_at(url: str) -> bytes:
    """Of a data URL in base64."""
    return base64.b64decode(url.partition(",")[2])


def image_part(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image), "detail": image.detail}}


def image_urls(messages: Iterable[Json]) -> list[str]:
    parts = (part for message in messages for part in as_parts(message.get("content") or ""))
    return [part["image_url"]["url"] for part in parts if "image_url" in part]
