"""What a delegate on the Responses API is shown: the conversation, with its own earlier calls and their outputs.

Each job gets it whole and is chained to no other, so that nothing of a call has to outlast the call.
"""

import zlib
from collections.abc import Iterable, Sequence

import msgspec

from stayline.chat_messages import data_url
from stayline.domain.config import Config, NamedTool
from stayline.domain.items import Item, MessageItem
from stayline.domain.limits import MAX_DELEGATE_BYTES, MAX_DELEGATE_ITEMS
from stayline.domain.validation import Json
from stayline.language import with_reply_note
from stayline_worker.session.state import shown_images
from stayline_worker.session.state.data import SessionData

_SPOKEN = "Your reply is spoken aloud to a caller, so keep it short and plain."
# The key by which a stored message names the item that has its images.
_IMAGES_OF = "images_of"


def request_for(config: Config, *, is_first: bool) -> Json:
    """Where it has none of its own, the delegate has a Realtime session's instructions and tools."""
    assert config.delegation
    given = {name: value for name, value in config.delegation.responses.items() if value is not None}
    tools = [{"type": "function", **msgspec.to_builtins(tool)} for tool in config.tools]
    tools += [{"type": "mcp", **msgspec.to_builtins(server)} for server in config.mcp_servers]
    request: Json = {"instructions": ("" if config.live else config.instructions) or _SPOKEN, "tools": tools}
    if is_first and tools and "tools" not in given:
        choice = config.tool_choice
        request["tool_choice"] = choice.as_json() if isinstance(choice, NamedTool) else choice
    return request | given


def confirm_by_name(config: Config) -> dict[str, str]:
    """The `confirm` of each of the delegate's functions and MCP servers, which a job's request has no place for."""
    tools = (tool for tool in request_for(config, is_first=False)["tools"] if tool.get("confirm"))
    return {tool.get("server_label") or tool.get("name", ""): tool["confirm"] for tool in tools}


def is_callers_turn(item: object) -> bool:
    """Whether it has a caller's words or a picture that they have sent. A camera's frame alone asks for nothing."""
    if not (isinstance(item, MessageItem) and item.role == "user"):
        return False
    return bool(item.text.strip()) or any(not image.is_frame for image in item.images)


def unseen(data: SessionData, seen_id: str | None) -> list[Item]:
    """The items since the delegate last looked, up to the caller's last words. Later ones only bridge the wait."""
    items = list(data.conversation)[
        len(data.conversation.through(seen_id)) if seen_id and seen_id in data.conversation else 0 :
    ]
    spoken = (index for index, item in enumerate(items) if is_callers_turn(item))
    return items[: max(spoken, default=-1) + 1]


def as_input(items: Iterable[Item]) -> list[Json]:
    """The delegate knows its own answers."""
    messages = (
        item for item in items if isinstance(item, MessageItem) and not item.is_filler and item.purpose != "result"
    )
    said = (each for each in messages if each.own_text or is_callers_turn(each))
    shown = (each for each in said if not (each.role == "system" and each.purpose == "commentary"))
    return [
        {"type": "message", "role": each.role, "content": with_reply_note(each.own_text, each.reply_language)}
        | ({_IMAGES_OF: each.id} if each.images else {})
        for each in shown
    ]


def with_images(data: SessionData) -> Json:
    """The request's `input`, with the images that a prompt may have now, and the `frames` among those."""
    stored = data.documents.delegate_input
    wanted = {each[_IMAGES_OF] for each in stored if _IMAGES_OF in each}
    seen_id = data.documents.delegation.seen_id
    seen = data.conversation.through(seen_id) if wanted and seen_id and seen_id in data.conversation else []
    context = [each for each in seen if each.id in wanted or not (isinstance(each, MessageItem) and each.images)]
    by_item = {context[place].id: images for place, images in shown_images.choose(context, data.images).items()}
    items = []
    for each in stored:
        item = {name: value for name, value in each.items() if name != _IMAGES_OF}
        if images := by_item.get(each.get(_IMAGES_OF, "")):
            parts = [{"type": "input_image", "image_url": data_url(image), "detail": image.detail} for image in images]
            item["content"] = parts + ([{"type": "input_text", "text": item["content"]}] if item["content"] else [])
        if item.get("content") != "":
            items.append(item)
    frames = (image for images in by_item.values() for image in images if image.is_frame)
    return {"input": items, "frames": [zlib.crc32(data_url(image).encode()) for image in frames]}


def extend(data: SessionData, items: Sequence[Json]) -> None:
    """Past the limits the oldest turns go, each whole, so that no output is left without its call."""
    kept = (*data.documents.delegate_input, *items)
    sizes = [len(msgspec.json.encode(item)) for item in kept]
    start, size = 0, sum(sizes)
    for turn in (index for index, item in enumerate(kept) if item.get("role") == "user"):
        if size <= MAX_DELEGATE_BYTES and len(kept) - start <= MAX_DELEGATE_ITEMS:
            break
        start, size = turn, size - sum(sizes[start:turn])
    data.documents.delegate_input = kept[start:]


def forget_last_turn(data: SessionData) -> None:
    """A job has been refused, perhaps for what was last added. That must not spoil every later one."""
    kept = data.documents.delegate_input
    last = max((index for index, item in enumerate(kept) if item.get("role") == "user"), default=0)
    data.documents.delegate_input = kept[:last]


def forget_all(data: SessionData) -> None:
    data.documents.delegate_input = ()
