import base64

import av
import numpy as np
import orjson
import pytest

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline_cli.chaos import tones
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, ULAW
from stayline_gateway.transports.phone.carriers.telnyx import Telnyx


def started(codec):
    stream = Telnyx("https://voice.example.com", []).open_stream(None)
    stream.decode(orjson.dumps({"event": "start", "start": {"media_format": {"encoding": codec}}}))
    return stream


def media(chunk, payload):
    fields = {"chunk": str(chunk), "timestamp": str(20 * chunk), "payload": base64.b64encode(payload).decode()}
    return orjson.dumps({"event": "media", "media": fields})


def packets_of(pcm, codec):
    if codec == "PCMA":
        alaw = convert(pcm, NATIVE, AudioFormat("alaw", 8000))
        return [alaw[at : at + FRAME_BYTES] for at in range(0, len(alaw), FRAME_BYTES)]
    name, rate = {"G722": ("g722", 16_000), "OPUS": ("libopus", 48_000)}[codec]
    encoder = av.CodecContext.create(name, "w")
    encoder.sample_rate, encoder.layout, encoder.format = rate, "mono", "s16"
    samples = np.frombuffer(convert(pcm, NATIVE, AudioFormat("pcm16", rate)), np.int16)
    frame = av.AudioFrame.from_ndarray(samples[np.newaxis], "s16", "mono")
    frame.sample_rate = rate
    return [*map(bytes, encoder.encode(frame))]


@pytest.mark.parametrize("codec", ["PCMA", "G722", "OPUS"])
def test_each_packet_becomes_one_frame_in_order_and_with_its_own_time(codec):
    stream, frames = started(codec), [*enumerate(packets_of(tones.say(range(4)), codec), 1)]
    frames[2:4] = frames[3], frames[2]
    voices = [voice for frame in frames for voice in stream.decode(media(*frame))]
    assert [voice.timestamp_ms for voice in voices] == [20 * (index + 1) for index in range(len(frames))]
    assert {len(voice.data) for voice in voices} == {FRAME_BYTES}
    (ear := tones.Ear()).hear(convert(b"".join(voice.data for voice in voices), ULAW, NATIVE))
    assert ear.skipped(range(4)) == []


def test_a_codec_that_cannot_be_read_is_named():
    with pytest.raises(ValueError, match="its codec is 'AMR-WB', and not one of PCMU, PCMA, G722, OPUS"):
        started("AMR-WB")


@pytest.mark.parametrize(("payload", "cause"), [(b"\x03\xff\xff", "cannot be decoded"), (bytes(9000), "is over")])
def test_a_packet_that_cannot_be_decoded_is_a_malformed_frame(payload, cause):
    with pytest.raises(ValueError, match=cause):
        started("OPUS").decode(media(1, payload))
