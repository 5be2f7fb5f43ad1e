"""From real encoders' packets to pictures."""

import asyncio
import fractions
import io
import itertools
import random
import time

import av
import numpy as np
import pytest
from aiortc import RTCCertificate, RTCRtpCodecParameters, rtp
from aiortc.sdp import MediaDescription
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from stayline.dialects import REALTIME
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_VIDEO_FRAME_BYTES, VIDEO_BITS_PER_S
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.transports.webrtc.sdp import read_offer
from stayline_gateway.transports.webrtc.transport import WebRtcTransport
from stayline_gateway.transports.webrtc.video.assembler import REPAIR_WAIT_S, FrameAssembler
from stayline_gateway.transports.webrtc.video.bitrate import BitrateControl
from stayline_gateway.transports.webrtc.video.offer import VideoOffer
from stayline_gateway.transports.webrtc.video.orientation import orientation_in
from stayline_gateway.transports.webrtc.video.payloads import DEPACKETIZERS, EncodedFrame
from stayline_gateway.transports.webrtc.video.pictures import PictureDecoder
from stayline_gateway.transports.webrtc.video.receiver import VideoReceiver
from tests.gateway.transports.webrtc.test_signalling import OFFER
from tests.support.clients.photos import colour_of
from tests.support.waiting import eventually

CODECS = pytest.mark.parametrize("codec", ["vp8", "h264"])
_ENCODERS = {
    "vp8": (
        "libvpx",
        {"deadline": "realtime", "lag-in-frames": "0", "qmin": "10", "qmax": "10", "crf": "10", "b": "1M"},
    ),
    "h264": ("libx264", {"tune": "zerolatency", "preset": "veryfast", "qp": "22", "forced-idr": "1", "slices": "3"}),
}
_PAYLOAD_BYTES = 200


class VideoSender:
    """Its packets are short, so that a small picture has many."""

    def __init__(self, codec, size=(160, 120), ssrc=7):
        self._codec, self._ssrc = codec, ssrc
        self._encoder = av.CodecContext.create(_ENCODERS[codec][0], "w")
        self._encoder.width, self._encoder.height = size
        self._encoder.pix_fmt, self._encoder.time_base = "yuv420p", fractions.Fraction(1, 10)
        self._encoder.options, self._encoder.gop_size = dict(_ENCODERS[codec][1]), 1000
        self._frames, self._numbers = itertools.count(), itertools.count(65_530)

    def encode(self, picture, *, is_key=False):
        frame = av.VideoFrame.from_image(picture)
        frame.pts, frame.pict_type = next(self._frames), av.video.frame.PictureType["I" if is_key else "NONE"]
        return EncodedFrame(b"".join(map(bytes, self._encoder.encode(frame))), is_key)

    def packets(self, picture, *, is_key=False):
        payloads = list(self._payloads(self.encode(picture, is_key=is_key).data))
        timestamp = next(self._frames) * 9000
        return [
            rtp.RtpPacket(96, index == len(payloads), next(self._numbers) & 0xFFFF, timestamp, self._ssrc, payload)
            for index, payload in enumerate(payloads, 1)
        ]

    def _payloads(self, data):
        if self._codec == "vp8":
            for start in range(0, len(data), _PAYLOAD_BYTES):
                yield bytes([0 if start else 0x10]) + data[start : start + _PAYLOAD_BYTES]
            return
        for unit in (each.rstrip(b"\0") for each in data.split(b"\0\0\1")[1:]):
            if len(unit) <= _PAYLOAD_BYTES:
                yield unit
                continue
            for start in range(1, len(unit), _PAYLOAD_BYTES):
                flags = 0x80 * (start == 1) | 0x40 * (start + _PAYLOAD_BYTES >= len(unit))
                yield bytes([unit[0] & 0xE0 | 28, flags | unit[0] & 0x1F]) + unit[start : start + _PAYLOAD_BYTES]


def page(text="Total: 1380.00", colour="white", size=(160, 120), noise=0, seed=0):
    picture = Image.new("RGB", size, colour)
    ImageDraw.Draw(picture).multiline_text((10, 20), f"{text}\n" * 5, "#444", ImageFont.load_default(13))
    grain = np.random.default_rng(seed).normal(0, noise, (size[1], size[0], 1))
    return Image.fromarray(np.clip(np.asarray(picture) + grain, 0, 255).astype(np.uint8))


def assembler(codec, packets):
    return FrameAssembler(DEPACKETIZERS[f"video/{codec}"](), packets[0].sequence_number)


def assemble(codec, sent, arrived):
    frames = assembler(codec, sent)
    found = [frame for packet in arrived for frame in frames.add(packet, 0)]
    return found + list(frames.release(REPAIR_WAIT_S))


def clip(codec):
    sender = VideoSender(codec)
    pictures = [page(f"Line {index}", noise=3, seed=index) for index in range(6)]
    return [packet for index, each in enumerate(pictures) for packet in sender.packets(each, is_key=index % 3 == 0)]


@CODECS
def test_packets_in_any_order_and_repeated_give_the_same_frames(codec):
    whole = assemble(codec, sent := clip(codec), sent)
    assert [frame.is_key for frame in whole] == [True, False, False] * 2
    assert assemble(codec, sent, random.Random(0).sample(sent * 2, 2 * len(sent))) == whole


@CODECS
def test_whichever_packet_is_lost_no_frame_with_a_hole_or_after_one_counts(codec):
    whole = assemble(codec, sent := clip(codec), sent)
    for lost in sent[:-1]:
        found = assemble(codec, sent, [packet for packet in sent if packet is not lost])
        kept = [frame for frame in found if frame]
        assert set(kept) < set(whole), lost
        assert found.index(None) == next(at for at, frame in enumerate(whole) if frame not in kept)


def test_a_missing_packet_is_asked_for_until_it_comes():
    frames = assembler("vp8", sent := VideoSender("vp8").packets(page(noise=9)))
    assert [frame for packet in sent[:5] + sent[7:] for frame in frames.add(packet, 1)] == []
    assert (frames.to_ask_for(1), frames.to_ask_for(1.02), frames.to_ask_for(1.2)) == ([0, 65_535], [], [0, 65_535])
    assert [frame.is_key for packet in sent[5:7] for frame in frames.add(packet, 1.3)] == [True]
    assert frames.to_ask_for(2) == []


def test_a_frame_without_end_is_dropped_at_its_limit():
    count = MAX_VIDEO_FRAME_BYTES // 1000 + 1
    endless = [rtp.RtpPacket(96, 0, number, 0, 7, b"\x10" * 1000) for number in range(count)]
    assert assemble("vp8", endless, endless) == [None]


def test_an_h264_key_frame_gets_the_parameter_sets_of_an_earlier_one():
    sender = VideoSender("h264")
    sent = sender.packets(page()) + sender.packets(page(colour="red"), is_key=True)
    for packet in [each for each in sent if each.payload[0] & 0x1F in (7, 8)][2:]:
        packet.payload = b""
    _, second = assemble("h264", sent, sent)
    assert second.is_key
    assert colour_of(PictureDecoder("h264").decode([second]).data) == "red"


@CODECS
@given(payloads=st.lists(st.binary(min_size=1, max_size=40), min_size=1, max_size=5))
def test_nonsense_is_no_picture(codec, payloads):
    sent = [rtp.RtpPacket(96, 1, number, number, 7, payload) for number, payload in enumerate(payloads)]
    for frame in filter(None, assemble(codec, sent, sent)):
        with pytest.raises(Refusal, match="damaged"):
            PictureDecoder(codec).decode([frame])


@CODECS
def test_noise_gives_the_same_image_and_one_changed_digit_another(codec):
    sender, pictures = VideoSender(codec, size := (1280, 720)), PictureDecoder(codec)
    views = [page(size=size, colour="#ddd", noise=4, seed=seed) for seed in range(3)]
    views.append(page("Total: 1330.00", "#ddd", size))
    first, *same, changed = (pictures.decode([sender.encode(view, is_key=True)]) for view in views)
    assert same == [first, first]
    assert changed.id != first.id
    assert (first.is_frame, first.width, first.height) == (True, *size)


@CODECS
def test_colours_are_kept_a_large_frame_is_shrunk_and_a_black_one_is_none(codec):
    sender, pictures = VideoSender(codec, size := (3072, 128)), PictureDecoder(codec)
    image = pictures.decode([sender.encode(Image.new("RGB", size, (200, 120, 40)))])
    assert (image.width, image.height) == (1536, 64)
    assert Image.open(io.BytesIO(image.data)).getpixel((9, 9)) == pytest.approx((200, 120, 40), abs=4)
    assert pictures.decode([sender.encode(Image.new("RGB", size), is_key=True)]) is None


@CODECS
def test_too_many_pixels_are_refused(codec):
    frame = VideoSender(codec, size := (4096, 2400)).encode(Image.new("RGB", size, "red"))
    with pytest.raises(Refusal, match="9,437,184 pixels"):
        PictureDecoder(codec).decode([frame])


@pytest.mark.parametrize(
    ("bits", "corner"), [(0, "red"), (1, "blue"), (2, "white"), (3, "green"), (4, "green"), (13, "red")]
)
def test_a_frame_is_turned_and_flipped_as_its_header_says(bits, corner):
    picture = Image.frombytes("RGB", (2, 2), bytes([255, 0, 0, 0, 255, 0, 0, 0, 255, 255, 255, 255]))
    frame, pictures = VideoSender("vp8").encode(picture.resize((160, 120), 0)), PictureDecoder("vp8")
    pictures.decode([frame])
    header = b"\x90\x60" + bytes(10) + b"\xbe\xde\0\1" + bytes([0x10, 0, 0xD0, bits])
    assert colour_of(pictures.decode([frame._replace(orientation=orientation_in(header, 13))]).data) == corner


def test_the_bitrate_falls_while_a_queue_stands_but_not_for_a_burst():
    control = BitrateControl()

    def after(*round_trips_s):
        for seconds in round_trips_s:
            control.note_round_trip(seconds)
        return control.end_interval()

    assert after(0.2, 0.21) == after(0.9, 0.22) == VIDEO_BITS_PER_S
    assert VIDEO_BITS_PER_S > after(0.5, 0.6) > (lowest := after())
    assert after(0.2) > lowest


class Link:
    """A receiver, and the RTCP that it sends."""

    def __init__(self):
        self.feedback = []
        offer = VideoOffer(MediaDescription("video", 9, "", [96]), RTCRtpCodecParameters("video/VP8", 90_000, None, 96))
        self.receiver = VideoReceiver(offer, 1, lambda data: self.feedback.append(rtp.RtcpPacket.parse(data)[1]))

    def send(self, packets, ago_s=0.0):
        for packet in packets:
            self.receiver.receive(packet.serialize(), time.monotonic() - ago_s)

    @property
    def asked_for_key_frames(self):
        return [each.media_ssrc for each in self.feedback if each.fmt == rtp.RTCP_PSFB_PLI]

    async def colour(self):
        return (image := await self.receiver.capture()) and colour_of(image.data)


async def test_a_moving_stream_is_asked_for_a_key_frame_only_when_a_picture_is_wanted():
    link, sender = Link(), VideoSender("vp8")
    for _ in range(10):
        link.send(sender.packets(page(colour="red")))
        link.receiver.tick(time.monotonic())
    assert link.feedback == []
    capturing = asyncio.create_task(link.colour())
    await eventually(lambda: link.asked_for_key_frames == [7])
    link.send(sender.packets(page(colour="green")))
    link.send(sender.packets(page(colour="blue"), is_key=True))
    assert await capturing == "blue"


async def test_a_still_screen_gives_its_last_frame_at_once_and_is_asked_ahead():
    link, sender = Link(), VideoSender("vp8")
    link.send(sender.packets(page(colour="red")), ago_s=25)
    link.send(sender.packets(page(colour="blue")), ago_s=5)
    assert await link.colour() == "blue"
    assert link.feedback == []
    link.receiver.tick(time.monotonic())
    assert link.asked_for_key_frames == [7]


async def test_a_stream_that_has_stopped_gives_nothing():
    link, sender = Link(), VideoSender("vp8")
    assert await link.colour() is None
    for ago_s in (1.1, 1.0):
        link.send(sender.packets(page(colour="red"), is_key=True), ago_s)
    assert await link.colour() is None
    assert not link.receiver.is_on


async def test_a_new_ssrc_takes_over_whatever_comes_late_of_the_old():
    link, old, new = Link(), VideoSender("vp8"), VideoSender("vp8", (120, 160), ssrc=8)
    early, late = old.packets(page(colour="red")), old.packets(page(colour="red"), is_key=True)
    link.send(early + new.packets(page(colour="blue", size=(120, 160))) + late)
    assert await link.colour() == "blue"


def test_a_sender_is_told_its_bitrate_and_to_send_little_to_a_model_that_cannot_see():
    (link := Link()).send(VideoSender("vp8").packets(page()))
    link.receiver.report()
    link.receiver.is_needed = False
    link.receiver.report()
    assert [rtp.unpack_remb_fci(each.fci) for each in link.feedback] == [(VIDEO_BITS_PER_S, [7]), (50_000, [7])]


async def test_a_flood_of_video_takes_nothing_from_the_budget_for_other_datagrams():
    sent, answered, address = [], [], ("127.0.0.1", 9)
    offer, certificate = read_offer("\n".join(OFFER)), RTCCertificate.generateCertificate()
    call = WebRtcTransport(offer, certificate, lambda data, _: sent.append(data), None, ConnectRequest(REALTIME, None))
    call.ice.selected = address
    for _ in range(50):
        call.ice.probe(lambda: answered.append(True))
    for _ in range(50_000):
        call.receive_datagram(b"\x80\x60" + bytes(20), address)
    for probe in sent:
        call.receive_datagram(b"\1\1" + probe[2:], address)
    assert len(answered) == 50
