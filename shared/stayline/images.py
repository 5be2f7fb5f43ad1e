"""Reading a client's image, and making the small upright JPEG that is stored and shown to models. All of it blocks."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from PIL import Image as Pillow
from PIL import ImageOps

from stayline.domain.errors import Refusal
from stayline.domain.items import Image
from stayline.domain.limits import (
    MAX_FRAME_JPEG_BYTES,
    MAX_IMAGE_JPEG_BYTES,
    MAX_IMAGE_PIXELS,
    MAX_IMAGE_SIDE,
    MAX_JPEG_SCANS,
    MAX_LOW_DETAIL_SIDE,
    MAX_WHOLLY_DECODED_PIXELS,
)

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_QUALITY = 85
_START_OF_SCAN = b"\xff\xda"


def check(data: bytes, param: str) -> tuple[int, int]:
    """Return the width and the height, or refuse what would cost a gateway too much. Nothing is decoded."""
    with _opened(data, param) as picture:
        is_progressive = "progressive" in picture.info
        is_baseline_jpeg = picture.format in ("JPEG", "MPO") and not is_progressive
        if not is_baseline_jpeg and picture.width * picture.height > MAX_WHOLLY_DECODED_PIXELS:
            message = f"An image may have {MAX_WHOLLY_DECODED_PIXELS:,} pixels, unless it is a baseline JPEG."
            raise Refusal("invalid_value", message, param)
        if is_progressive and data.count(_START_OF_SCAN) > MAX_JPEG_SCANS:
            raise Refusal("invalid_value", f"A progressive JPEG may have {MAX_JPEG_SCANS} scans.", param)
        return picture.size


def decode(data: bytes, param: str, max_side: int = MAX_IMAGE_SIDE) -> Pillow.Image:
    """The picture in RGB, the right way up, on white where it is transparent, and no larger than `max_side`."""
    with _opened(data, param) as opened:
        scale = min(max_side / max(opened.size), 1)
        opened.draft("RGB", (max(int(opened.width * scale), 1), max(int(opened.height * scale), 1)))
        # Pillow's conversion would clip 16-bit greys, and not scale them.
        picture = opened.point(lambda level: level / 256) if opened.mode == "I;16" else opened
        if picture.mode != (mode := "RGBA" if picture.has_transparency_data else "RGB"):
            picture = picture.convert(mode)
        picture.thumbnail((max_side, max_side))
        upright = ImageOps.exif_transpose(picture).convert("RGBA")
    return Pillow.alpha_composite(Pillow.new("RGBA", upright.size, "white"), upright).convert("RGB")


def encode(picture: Pillow.Image, *, is_frame: bool = False) -> Image:
    """An RGB picture as a JPEG without metadata, shrunk until it is within the limit on bytes."""
    max_bytes = MAX_FRAME_JPEG_BYTES if is_frame else MAX_IMAGE_JPEG_BYTES
    while True:
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=_QUALITY, comment=b"")
        if len(data := jpeg.getvalue()) <= max_bytes:
            return Image(hashlib.sha256(data).hexdigest()[:24], *picture.size, is_frame=is_frame, data=data)
        picture = ImageOps.scale(picture, 0.9 * (max_bytes / len(data)) ** 0.5)


def prepare(sent: Image, param: str) -> Image:
    """An image as a client has sent it, made ready to be stored."""
    picture = decode(sent.data, param, MAX_LOW_DETAIL_SIDE if sent.detail == "low" else MAX_IMAGE_SIDE)
    return replace(encode(picture, is_frame=sent.is_frame), detail=sent.detail)


@contextmanager
def _opened(data: bytes, param: str) -> Iterator[Pillow.Image]:
    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise Pillow.DecompressionBombError
            yield picture
    except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
        raise Refusal("invalid_value", f"An image may have {MAX_IMAGE_PIXELS:,} pixels.", param) from None
    except (OSError, ValueError, SyntaxError):
        raise Refusal("invalid_value", "An image is damaged, or is no JPEG, PNG, WebP or GIF.", param) from None
