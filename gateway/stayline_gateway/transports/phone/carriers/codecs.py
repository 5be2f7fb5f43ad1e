"""Turns a carrier's RTP payloads into µ-law, for a call that it streams in another codec."""

import av

from stayline.audio.formats import G711_RATE, AudioFormat, Conversion
from stayline.domain.validation import shorten
from stayline_gateway.transports.phone.carrier import SILENCE, ULAW

_G711 = {"PCMU": ULAW, "PCMA": AudioFormat("alaw", G711_RATE)}
# FFmpeg's decoder for each, and its rate. RTP says 8000 of G.722, which is a mistake that RFC 3551 keeps.
_DECODERS = {"G722": ("g722", 16_000), "OPUS": ("libopus", 48_000)}
# Over a second of G.722, and so more than any packet has. Decoding blocks the event loop.
_MAX_PACKET_BYTES = 8192


class Transcoder:
    """One stream's decoder. It raises `ValueError` for a codec or a packet that it cannot read."""

    def __init__(self, codec: str) -> None:
        self._decoder: av.AudioCodecContext | None = None
        if source := _G711.get(codec.upper()):
            self._conversion = Conversion(source, ULAW)
            return
        if codec.upper() not in _DECODERS:
            raise ValueError(f"its codec is {shorten(codec, 20)!a}, and not one of {', '.join(_G711 | _DECODERS)}")
        name, rate = _DECODERS[codec.upper()]
        decoder = av.CodecContext.create(name, "r")
        assert isinstance(decoder, av.AudioCodecContext)
        decoder.sample_rate, decoder.layout = rate, "mono"
        self._decoder, self._conversion = decoder, Conversion(AudioFormat("pcm16", rate), ULAW)

    def to_ulaw(self, payload: bytes) -> bytes:
        if self._decoder is None:
            self._conversion, ulaw = self._conversion.feed(payload)
            return ulaw
        if len(payload) > _MAX_PACKET_BYTES:
            raise ValueError(f"its packet is over {_MAX_PACKET_BYTES} bytes")
        try:
            frames = self._decoder.decode(av.Packet(payload)) if payload else []  # An empty packet ends a decoder.
        except av.FFmpegError:
            raise ValueError("its audio cannot be decoded") from None
        pcm = b"".join(frame.to_ndarray().tobytes() for frame in frames)
        self._conversion, ulaw = self._conversion.feed(pcm)
        # The filter holds the first few samples back. Each packet must still last as long as its timestamps say.
        return ulaw.rjust(len(pcm) // 2 * G711_RATE // self._conversion.source.rate, SILENCE)
