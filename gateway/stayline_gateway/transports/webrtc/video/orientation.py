"""Which way up a video's frames are, by the header extension of 3GPP TS 26.114, 7.4.5.

A phone sends its pictures as its sensor has them. Without this extension a sender should turn them itself, but Chromium
then drops them.
"""

import struct

from aiortc.rtp import unpack_header_extensions
from PIL import Image as Pillow

URI = "urn:3gpp:video-orientation"
_HAS_EXTENSION, _FIXED_HEADER_BYTES = 0x10, 12
# The extension's last three bits: a flip from left to right, and the quarter turns clockwise that come before it.
_FLIP, _QUARTER_TURNS = 0b100, 0b011


def orientation_in(packet: bytes, extension_id: int) -> int | None:
    """Of an RTP packet whose header is whole. Raise `ValueError` if its extensions are malformed."""
    if not packet[0] & _HAS_EXTENSION:
        return None
    start = _FIXED_HEADER_BYTES + 4 * (packet[0] & 0x0F)
    profile, words = struct.unpack_from("!HH", packet, start)
    value = dict(unpack_header_extensions(profile, packet[start + 4 : start + 4 + 4 * words])).get(extension_id)
    return value[0] & (_FLIP | _QUARTER_TURNS) if value else None


def upright(picture: Pillow.Image, orientation: int) -> Pillow.Image:
    if turns := orientation & _QUARTER_TURNS:
        picture = picture.rotate(-90 * turns, expand=True)
    return picture.transpose(Pillow.Transpose.FLIP_LEFT_RIGHT) if orientation & _FLIP else picture
