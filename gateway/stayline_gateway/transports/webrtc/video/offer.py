"""The video section of a client's offer, and of its answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from aiortc import RTCRtpCodecParameters
from aiortc.sdp import MediaDescription, parameters_to_sdp

from stayline.domain.limits import VIDEO_BITS_PER_S
from stayline_gateway.transports.webrtc.video import orientation
from stayline_gateway.transports.webrtc.video.payloads import DEPACKETIZERS

# What we tell a video's sender: to repeat a packet, to make a key frame, and its bitrate.
_FEEDBACK = ("nack", "nack pli", "goog-remb")
_FRAMES_PER_S = 10


@dataclass(frozen=True)
class VideoOffer:
    section: MediaDescription
    codec: RTCRtpCodecParameters

    @property
    def has_track(self) -> bool:
        """A browser names no stream for a transceiver whose track may come later."""
        return not (self.section.msid or "-").startswith("-")

    @property
    def orientation_id(self) -> int:
        """Of the header extension, or 0 if it is not offered."""
        return next((each.id for each in self.section.extmap if each.uri == orientation.URI and each.id < 256), 0)


def choose_video(sections: Sequence[MediaDescription], audio_type: int) -> VideoOffer | None:
    """The first section with a codec that is served, and its first such codec. One with a track wins."""
    offers = [
        VideoOffer(section, codec)
        for section in sections
        for number in section.fmt
        for codec in section.rtp.codecs
        if codec.payloadType == number != audio_type and codec.mimeType.lower() in DEPACKETIZERS
    ]
    return max(offers, key=lambda each: each.has_track, default=None)


def answer_video(video: VideoOffer) -> list[str]:
    codec, number, kilobits = video.codec, video.codec.payloadType, VIDEO_BITS_PER_S // 1000
    # Chromium and Safari would begin with a small, blurred picture. Firefox obeys `max-fr`, and others `framerate`.
    parameters = codec.parameters | {"x-google-start-bitrate": kilobits}
    if codec.name.upper() == "VP8":
        parameters["max-fr"] = _FRAMES_PER_S
    return [
        f"m=video 9 {video.section.profile} {number}",
        f"b=AS:{kilobits}",
        f"b=TIAS:{VIDEO_BITS_PER_S}",
        "a=recvonly",
        "a=rtcp-mux",
        *([f"a=extmap:{video.orientation_id} {orientation.URI}"] if video.orientation_id else []),
        f"a=rtpmap:{number} {codec}",
        f"a=fmtp:{number} {parameters_to_sdp(parameters)}",
        *(f"a=rtcp-fb:{number} {kind}" for kind in _FEEDBACK),
        f"a=framerate:{_FRAMES_PER_S}",
    ]
