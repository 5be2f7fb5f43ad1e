"""Images on the wire. What is read here is only checked by its header: a gateway decodes it before it is stored."""

import base64
import re
from typing import Literal

from stayline import images
from stayline.domain.errors import Refusal
from stayline.domain.items import Image
from stayline.domain.validation import Json, base64_bytes

_DATA_URL = re.compile(r"data:[^,]{0,100};base64,", re.IGNORECASE)


def read_image_url(url: str, detail: Literal["auto", "low", "high"], param: str) -> Image:
    if not (header := _DATA_URL.match(url)):
        raise Refusal("invalid_value", f"'{param}' must be a data URL in base64. No other URL is fetched.", param)
    data = base64_bytes(url[header.end() :], param)
    return Image("", *images.check(data, param), detail, data=data)


def read_frame(encoded: str, param: str) -> Image:
    data = base64_bytes(encoded, param)
    return Image("", *images.check(data, param), is_frame=True, data=data)


def describe_image(image: Image) -> Json:
    """An `input_image` part. Only a retrieved item has the picture itself."""
    part = {"type": "input_image", "detail": image.detail, "image_id": image.id}
    about = {"width": image.width, "height": image.height, "source": "video" if image.is_frame else "upload"}
    url = {"image_url": f"data:image/jpeg;base64,{base64.b64encode(image.data).decode()}"} if image.data else {}
    return part | about | url
