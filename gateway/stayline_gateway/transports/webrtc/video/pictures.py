"""Decodes a video's frames into the image that a model is shown. All of it blocks."""

from collections.abc import Sequence

import av
import numpy as np
from av.video.plane import VideoPlane
from numpy.typing import NDArray
from PIL import Image as Pillow

from stayline import images
from stayline.domain.errors import Refusal
from stayline.domain.items import Image
from stayline.domain.limits import MAX_IMAGE_SIDE, MAX_VIDEO_PIXELS
from stayline_gateway.transports.webrtc.video.orientation import upright
from stayline_gateway.transports.webrtc.video.payloads import EncodedFrame

# FFmpeg checks the pixels before it allocates a picture, and fails on damage that it would otherwise paint over.
_DECODER_OPTIONS = {"max_pixels": str(MAX_VIDEO_PIXELS), "err_detect": "explode", "threads": "1"}
# Two views are compared by the mean levels, of 255, of squares with this side. A sensor's noise averages out in a
# square, and one changed character of small text does not.
_SQUARE_PIXELS, _MAX_NOISE_LEVELS = 4, 18
# In video, black is 16. A browser sends that for a track that is disabled.
_MAX_BLACK_LEVEL = 18


class PictureDecoder:
    """For one stream, and one thread at a time. It keeps no decoder, whose memory a sender could make grow."""

    def __init__(self, decoder: str) -> None:
        self._decoder = decoder
        self._image: Image | None = None
        self._levels: list[NDArray[np.int16]] = []
        self._orientation = 0

    def decode(self, frames: Sequence[EncodedFrame]) -> Image | None:
        """The last of `frames`, which begin with a key frame. None if it is black.

        A view that has not changed gives the very same image again, for which a model's cache holds.
        """
        frame, orientation = self._last_of(frames), frames[-1].orientation
        levels = _levels_of(frame)
        if levels[0].max() <= _MAX_BLACK_LEVEL:
            return None
        if not (self._image and orientation == self._orientation and all(map(_is_alike, levels, self._levels))):
            self._image = images.encode(upright(_picture_of(frame), orientation), is_frame=True)
            self._levels, self._orientation = levels, orientation
        return self._image

    def _last_of(self, frames: Sequence[EncodedFrame]) -> av.VideoFrame:
        context = av.CodecContext.create(self._decoder, "r")
        assert isinstance(context, av.VideoCodecContext)
        context.options, last = dict(_DECODER_OPTIONS), None
        try:
            for packet in (*(av.Packet(frame.data) for frame in frames), None):
                *_, last = last, *context.decode(packet)
        except av.FFmpegError:
            last = None
        if last is None or last.is_corrupt:
            message = f"The video is damaged, or has more than {MAX_VIDEO_PIXELS:,} pixels, so the model is shown none."
            raise Refusal("invalid_value", message, "video")
        return last.reformat(format="yuv420p")


def _levels_of(frame: av.VideoFrame) -> list[NDArray[np.int16]]:
    """Of the brightness, and of the two planes of colour."""
    return [np.asarray(_read(plane, "L").reduce(_SQUARE_PIXELS), np.int16) for plane in frame.planes]


def _is_alike(levels: NDArray[np.int16], others: NDArray[np.int16]) -> bool:
    return levels.shape == others.shape and bool(np.abs(levels - others).max() <= _MAX_NOISE_LEVELS)


def _picture_of(frame: av.VideoFrame) -> Pillow.Image:
    scale = min(MAX_IMAGE_SIDE / max(frame.width, frame.height), 1)
    width, height = (max(round(side * scale), 1) for side in (frame.width, frame.height))
    return _read(frame.reformat(width, height, "rgb24", interpolation="BICUBIC").planes[0], "RGB")


def _read(plane: VideoPlane, mode: str) -> Pillow.Image:
    pixels = np.frombuffer(memoryview(plane), np.uint8)
    return Pillow.frombuffer(mode, (plane.width, plane.height), pixels, "raw", mode, plane.line_size, 1)
