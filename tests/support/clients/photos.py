"""Image files as clients send them."""

import base64
import io

from PIL import Image

from stayline import images

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255), "black": (0, 0, 0)}


def file_of(picture, kind="JPEG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def plain(colour, size=(64, 48), kind="JPEG"):
    return file_of(Image.new("RGB", size, COLOURS[colour]), kind)


def encoded(data):
    return base64.b64encode(data).decode()


def image_part(data, **fields):
    return {"type": "input_image", "image_url": f"data:image/jpeg;base64,{encoded(data)}", **fields}


def prepared(colour, size=(64, 48), *, is_frame=False):
    """An `Image` as a gateway passes it on."""
    return images.encode(Image.new("RGB", size, COLOURS[colour]), is_frame=is_frame)


def colour_of(jpeg, at=(2, 2)):
    pixel = Image.open(io.BytesIO(jpeg)).getpixel(at)
    return min(COLOURS, key=lambda name: sum(abs(ours - its) for ours, its in zip(pixel, COLOURS[name], strict=True)))
