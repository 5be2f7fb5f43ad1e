"""Images on the wire. What is read here is the client's own file: a gateway decodes it before it is stored."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from stayline.chat_messages import data_url
from stayline.domain.commands import ClearView, Command, Invalid, ShowFrame
from stayline.domain.errors import Refusal, of_event
from stayline.domain.items import Image
from stayline.domain.validation import Json, Name, base64_bytes, validate

_DATA_URL = re.compile(r"\Adata:[^,]{0,100};base64,", re.IGNORECASE)


def read_image_url(url: str, detail: Literal["auto", "low", "high"], param: str) -> Image:
    if not (header := _DATA_URL.match(url)):
        raise Refusal("invalid_value", f"'{param}' must be a data URL in base64. No other URL is fetched.", param)
    return Image(detail=detail, data=base64_bytes(url[header.end() :], param))


class _WithFrames(Struct):
    event_id: Name | None = None
    # A frame, and perhaps a picture that tiles the frames since the last.
    video_frames: Annotated[list[str | None], Meta(max_length=2)] = []


def read_frames(append: Json) -> list[Command]:
    """The `video_frames` of an append. A bad one is refused by itself, so that the audio beside it is not lost.

    An empty list without audio says that the camera is off.
    """
    if not append.get("video_frames"):
        return [ClearView()] if append.get("video_frames") == [] and not append.get("audio") else []
    event_id = None
    try:
        sent = validate(append, _WithFrames)
        event_id, frames = sent.event_id, [_read_frame(each) for each in sent.video_frames if each is not None]
        return [ShowFrame(*frames, event_id=event_id)] if frames else []
    except Refusal as refusal:
        return [Invalid(of_event(Refusal("invalid_video_frames", refusal.problem.message, "video_frames"), event_id))]


def _read_frame(encoded: str) -> Image:
    return Image(is_frame=True, data=base64_bytes(_DATA_URL.sub("", encoded), "video_frames"))


def describe_image(image: Image) -> Json:
    """An `input_image` part. Only a retrieved item has the picture itself."""
    part = {"type": "input_image", "detail": image.detail, "image_id": image.id}
    about = {"width": image.width, "height": image.height, "source": "video" if image.is_frame else "upload"}
    url = {"image_url": data_url(image)} if image.data else {}
    return part | about | url
