"""Joins the RTP payloads of one frame into what a decoder takes: VP8 by RFC 7741, and H.264 by RFC 6184."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from aiortc.codecs.h264 import h264_depayload
from aiortc.codecs.vpx import VpxPayloadDescriptor

_START_CODE = b"\0\0\0\1"
_IDR_SLICE, _SPS, _PPS = 5, 7, 8


class EncodedFrame(NamedTuple):
    data: bytes
    # A key frame can be decoded alone. Any other needs all the frames since the last key frame.
    is_key: bool
    orientation: int = 0


class Depacketizer(Protocol):
    # FFmpeg's name for the codec.
    decoder: str

    def join(self, payloads: Sequence[bytes], *, follows_loss: bool) -> EncodedFrame:
        """With `follows_loss`, the frame's first packets may be missing. Raise `ValueError` for a malformed one."""


class Vp8:
    decoder = "vp8"

    def join(self, payloads: Sequence[bytes], *, follows_loss: bool) -> EncodedFrame:
        descriptors, parts = zip(*map(VpxPayloadDescriptor.parse, payloads), strict=True)
        if not (descriptors[0].partition_start and descriptors[0].partition_id == 0 and parts[0]):
            raise ValueError("The frame lacks its beginning.")
        return EncodedFrame(b"".join(parts), is_key=not parts[0][0] & 1)


class H264:
    decoder = "h264"

    def __init__(self) -> None:
        # Some senders give the parameter sets only with their first key frame.
        self._parameter_sets = b""

    def join(self, payloads: Sequence[bytes], *, follows_loss: bool) -> EncodedFrame:
        data = b"".join(map(h264_depayload, payloads))
        units = [(unit[0] & 0x1F, unit) for unit in data.split(_START_CODE)[1:] if unit]
        kinds = {kind for kind, _ in units}
        if {_SPS, _PPS} <= kinds:
            self._parameter_sets = b"".join(_START_CODE + unit for kind, unit in units if kind in (_SPS, _PPS))
            return EncodedFrame(data, is_key=_IDR_SLICE in kinds)
        # Parameter sets come before all slices, so only a frame that has them is known to have its beginning.
        if follows_loss:
            raise ValueError("The frame may lack its beginning.")
        if _IDR_SLICE in kinds and self._parameter_sets:
            return EncodedFrame(self._parameter_sets + data, is_key=True)
        return EncodedFrame(data, is_key=False)


DEPACKETIZERS: dict[str, type[Depacketizer]] = {"video/vp8": Vp8, "video/h264": H264}
