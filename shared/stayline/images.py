"""Reading a client's image, and making the small upright JPEG that is stored and shown to models. All of it blocks."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from PIL import ExifTags, ImageOps
from PIL import Image as Pillow

from stayline.domain.errors import Refusal
from stayline.domain.items import Image
from stayline.domain.limits import (
    MAX_FRAME_JPEG_BYTES,
    MAX_IMAGE_JPEG_BYTES,
    MAX_IMAGE_PIXELS,
    MAX_IMAGE_SIDE,
    MAX_JPEG_SCANS,
    MAX_LOW_DETAIL_SIDE,
    MAX_SENT_SIDE,
    MAX_WHOLLY_DECODED_PIXELS,
)

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_QUALITIES = (85, 60, 35)
_START_OF_SCAN = b"\xff\xda"

# Pillow warns of damaged metadata, with which a client could fill the log.
warnings.filterwarnings("ignore", module="PIL")


def check(data: bytes, param: str) -> int:
    """Return the number of pixels, or refuse what would cost a gateway too much. Nothing is decoded."""
    with _opened(data, param) as picture:
        is_progressive = "progressive" in picture.info
        is_baseline_jpeg = picture.format in ("JPEG", "MPO") and not is_progressive
        if not is_baseline_jpeg and picture.width * picture.height > MAX_WHOLLY_DECODED_PIXELS:
            message = f"An image may have {MAX_WHOLLY_DECODED_PIXELS:,} pixels, unless it is a baseline JPEG."
            raise Refusal("invalid_value", message, param)
        if is_progressive and data.count(_START_OF_SCAN) > MAX_JPEG_SCANS:
            raise Refusal("invalid_value", f"A progressive JPEG may have {MAX_JPEG_SCANS} scans.", param)
        return picture.width * picture.height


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
        plain = Pillow.new("RGB", picture.size, "white")
        plain.paste(picture, mask=picture if mode == "RGBA" else None)
        # Only this tag is taken along: Pillow would write the others again, and fail on one of an odd type.
        plain.getexif()[ExifTags.Base.Orientation] = opened.getexif().get(ExifTags.Base.Orientation, 1)
    return ImageOps.exif_transpose(plain)


def encode(picture: Pillow.Image, *, is_frame: bool = False) -> Image:
    """An RGB picture as a JPEG within the limit on bytes. Quality goes before size, which keeps small text legible."""
    max_bytes = MAX_FRAME_JPEG_BYTES if is_frame else MAX_IMAGE_JPEG_BYTES
    while True:
        for quality in _QUALITIES:
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
            if len(data := jpeg.getvalue()) <= max_bytes:
                return Image(hashlib.sha256(data).hexdigest()[:24], *picture.size, is_frame=is_frame, data=data)
        picture = ImageOps.scale(picture, 0.9 * (max_bytes / len(data)) ** 0.5)


def prepare(sent: Image, param: str) -> Image:
    """An image as a client has sent it, made ready to be stored."""
    picture = decode(sent.data, param, MAX_LOW_DETAIL_SIDE if sent.detail == "low" else MAX_IMAGE_SIDE)
    return replace(encode(picture, is_frame=sent.is_frame), detail=sent.detail)


class _FileOfFewPieces(io.BytesIO):
    """Pillow walks a file's chunks in Python, so one of a million empty chunks would take seconds."""

    _reads_left = 50_000

    def read(self, size: int | None = -1) -> bytes:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise OSError("too many chunks")
        return super().read(size)


@contextmanager
def _opened(data: bytes, param: str) -> Iterator[Pillow.Image]:
    try:
        with Pillow.open(_FileOfFewPieces(data), formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS or max(picture.size) > MAX_SENT_SIDE:
                raise Pillow.DecompressionBombError
            yield picture
    except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
        message = f"An image may have {MAX_IMAGE_PIXELS:,} pixels, and {MAX_SENT_SIDE:,} on a side."
        raise Refusal("invalid_value", message, param) from None
    except (OSError, ValueError, SyntaxError):
        raise Refusal("invalid_value", "An image is damaged, or is no JPEG, PNG, WebP or GIF.", param) from None
