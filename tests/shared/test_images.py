"""What becomes of the files that people really send."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from stayline import images
from stayline.domain import items
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_FRAME_JPEG_BYTES, MAX_IMAGE_JPEG_BYTES
from tests.support.clients.photos import colour_of, file_of, plain


def prepare(data, **fields):
    images.check(data, "image_url")
    return images.prepare(items.Image(data=data, **fields), "image_url")


def scene(size=(80, 40)):
    """Red at the top left, and otherwise blue."""
    picture = Image.new("RGB", size, "blue")
    picture.paste("red", (0, 0, size[0] // 2, size[1] // 2))
    return picture


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_header(width, height, more=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)) + more
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(100))) + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(80, 40), (3200, 1600)])
def test_a_photo_is_the_right_way_up(kind, orientation, size):
    if kind != "JPEG" and size[0] > 100 and orientation != 6:
        size = (160, 80)  # Large ones are slow to write.
    inverse = {6: 8, 8: 6}.get(orientation, orientation)
    as_the_sensor_saw_it = ImageOps.exif_transpose(Image.open(io.BytesIO(file_of(scene(size), exif=exif(inverse)))))
    image = prepare(file_of(as_the_sensor_saw_it, kind, exif=exif(orientation)))
    assert image.width == 2 * image.height
    corners = [(2, 2), (image.width - 3, 2), (2, image.height - 3)]
    assert [colour_of(image.data, corner) for corner in corners] == ["red", "blue", "blue"]


def test_a_tag_of_an_odd_type_does_not_keep_a_photo_from_being_turned():
    tags = exif(6)
    tags[ExifTags.Base.Make] = "maker"
    as_a_resolution = file_of(scene(), exif=tags).replace(b"\x01\x0f\x00\x02", b"\x01\x1b\x00\x02")
    assert prepare(as_a_resolution).height == 80


def test_a_photo_loses_its_place_and_its_other_metadata():
    tags = exif(1)
    tags[ExifTags.Base.Make] = "a phone's maker"
    tags.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = "at home"
    sent = file_of(scene(), exif=tags, comment=b"my comment", xmp=b"my own words")
    assert all(secret in sent for secret in (b"maker", b"at home", b"my comment", b"my own words"))
    kept = Image.open(io.BytesIO(prepare(sent).data))
    assert [name for name, _ in kept.applist] == ["APP0"]


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("P", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGBA", "WEBP"), ("RGB", "MPO")]
)
def test_each_kind_of_file_keeps_its_colours(mode, kind):
    more = {"save_all": True, "append_images": [Image.new(mode, (80, 40))]} if kind in ("GIF", "MPO") else {}
    data = prepare(file_of(scene().convert(mode), kind, **more)).data
    assert (colour_of(data), colour_of(data, (70, 30))) == ("red", "blue")


def test_dark_greys_of_16_bits_stay_dark():
    assert colour_of(prepare(file_of(Image.fromarray(np.full((8, 8), 3000, np.uint16)), "PNG")).data) == "black"


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(mode):
    assert colour_of(prepare(file_of(Image.new("RGBA", (8, 8)).convert(mode), "PNG")).data) == "white"


@pytest.mark.parametrize(
    ("size", "fields", "expected"),
    [
        ((4032, 3024), {}, (1536, 1152)),
        ((4032, 3024), {"detail": "low"}, (512, 384)),
        ((1, 1), {}, (1, 1)),
        ((60_000, 1), {}, (1536, 1)),
    ],
)
def test_a_large_picture_is_shrunk(size, fields, expected):
    image = prepare(plain("red", size), **fields)
    assert (image.width, image.height) == Image.open(io.BytesIO(image.data)).size == expected


@pytest.mark.parametrize(("is_frame", "limit"), [(False, MAX_IMAGE_JPEG_BYTES), (True, MAX_FRAME_JPEG_BYTES)])
def test_even_noise_comes_within_the_limit_on_bytes(is_frame, limit):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8))
    image = prepare(file_of(noise), is_frame=is_frame)
    assert len(image.data) <= limit
    assert image.width > 400


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (png_header(100_000, 100_000), "64,000,000 pixels"),
        (png_header(10_000, 10_000), "64,000,000 pixels"),
        (png_header(1, 20_000_000), "65,535 on a side"),
        (png_header(1, 1, chunk(b"noNe", b"") * 100_000), "damaged"),
        (png_header(6000, 5000), "25,000,000 pixels"),
        (file_of(scene(), progressive=True) + b"\xff\xda" * 100, "100 scans"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "no JPEG, PNG, WebP or GIF"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "no JPEG, PNG, WebP or GIF"),
        (file_of(scene(), "TIFF"), "no JPEG, PNG, WebP or GIF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_header_alone_is_enough_to_refuse(data, cause):
    with pytest.raises(Refusal, match=cause):
        images.check(data, "image_url")


def test_a_file_that_was_cut_off_is_refused():
    with pytest.raises(Refusal, match="damaged"):
        prepare(plain("red", (640, 480))[:2000])


@pytest.mark.filterwarnings("ignore:::PIL")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.lists(st.tuples(st.integers(0), st.integers(0, 255))))
def test_any_damage_gives_a_picture_or_a_refusal(kind, damage):
    data = bytearray(file_of(scene(), kind, exif=exif(6)))
    for at, value in damage:
        data[at % len(data)] = value
    try:
        image = prepare(bytes(data))
    except Refusal as refusal:
        assert refusal.problem.param == "image_url"  # noqa: PT017
    else:
        assert Image.open(io.BytesIO(image.data)).size == (image.width, image.height)
