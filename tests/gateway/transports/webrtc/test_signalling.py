import socket

import orjson
import pytest
from aioice import stun
from aiortc.sdp import SessionDescription
from hypothesis import given
from hypothesis import strategies as st

from stayline.domain.errors import Refusal, StartupError
from stayline_gateway.transports.webrtc import addresses
from stayline_gateway.transports.webrtc.candidates import Candidates
from stayline_gateway.transports.webrtc.events import fitted
from stayline_gateway.transports.webrtc.ice import IceLite
from stayline_gateway.transports.webrtc.sdp import Credentials, read_offer, write_answer

TRANSPORT = ["a=ice-ufrag:abcd", f"a=ice-pwd:{'p' * 22}", "a=fingerprint:sha-256 AA:BB", "a=setup:actpass"]
OFFER = [
    *("v=0", "o=- 1 2 IN IP4 127.0.0.1", "s=-", "t=0 0", "a=group:BUNDLE 0 1 2"),
    *("m=audio 9 UDP/TLS/RTP/SAVPF 0 111", "a=mid:0", "a=rtpmap:0 PCMU/8000", "a=rtpmap:111 opus/48000/2", *TRANSPORT),
    *("m=video 9 UDP/TLS/RTP/SAVPF 96", "a=mid:1", "a=rtpmap:96 VP8/90000", *TRANSPORT),
    *("m=application 9 UDP/DTLS/SCTP webrtc-datachannel", "a=mid:2", "a=sctp-port:5000", *TRANSPORT),
]


def answer_to(text):
    return write_answer(read_offer(text), Credentials("ours", "q" * 22), "CC:DD", 7, [("127.0.0.1", 9000)])


@pytest.mark.parametrize("line_end", ["\r\n", "\n"])
def test_each_section_is_answered(line_end):
    answer = SessionDescription.parse(answer_to(line_end.join(OFFER)))
    assert [(each.kind, each.port, each.rtp.muxId) for each in answer.media] == [
        ("audio", 9, "0"),
        ("video", 9, "1"),
        ("application", 9, "2"),
    ]
    assert (answer.media[0].fmt, answer.group[0].items) == ([111], ["0", "1", "2"])


SECTIONS = {
    "audio": ["m=audio {} UDP/TLS/RTP/SAVPF 111", "a=rtpmap:111 opus/48000/2"],
    "pcmu": ["m=audio {} UDP/TLS/RTP/SAVPF 0"],
    "video": ["m=video {} UDP/TLS/RTP/SAVPF 96", "a=rtpmap:96 H264/90000", "a=fmtp:96 packetization-mode=1"],
    "av1": ["m=video {} UDP/TLS/RTP/SAVPF 45", "a=rtpmap:45 AV1/90000"],
    "data": ["m=application {} UDP/DTLS/SCTP webrtc-datachannel", "a=sctp-port:5000"],
}


def offer_of(sections, bundle):
    """Each section is a kind and its attributes, of which "stopped" stands for port 0. Its index is its mid."""
    lines = [*OFFER[:4], *([f"a=group:BUNDLE {bundle}"] if bundle else [])]
    for mid, section in enumerate(sections.split(",")):
        kind, *attributes = section.split()
        has_port = not {"stopped", "bundle-only"} & set(attributes)
        lines += [SECTIONS[kind][0].format(9 * has_port), f"a=mid:{mid}", *SECTIONS[kind][1:]]
        lines += [f"a={name}" for name in attributes]
        lines += [f"a=ice-ufrag:mid{mid}", *TRANSPORT[1:]] if has_port else []
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("sections", "bundle", "answered", "answered_bundle"),
    [
        ("video, audio, data", "0 1 2", "recvonly sendrecv data", "0 1 2"),
        ("av1, audio, av1", "0 1 2", "inactive sendrecv -", "0 1"),
        ("video recvonly, audio, video", "0 1 2", "inactive sendrecv recvonly", "0 1 2"),
        ("audio, video msid:-, video msid:camera", "0 1 2", "sendrecv - recvonly", "0 2"),
        (
            "video, video bundle-only, audio bundle-only, data bundle-only",
            "0 1 2 3",
            "recvonly - sendrecv data",
            "0 2 3",
        ),
        ("data, video, audio", "0 1 2", "data recvonly sendrecv", "0 1 2"),
        ("audio, video, data", "1 2 0", "sendrecv recvonly data", "1 2 0"),
        ("video, audio, data", "1 2", "- sendrecv data", "1 2"),
        ("pcmu, audio", "0 1", "inactive sendrecv", "0 1"),
        ("audio stopped, data stopped, audio, data", "2 3", "- - sendrecv data", "2 3"),
        ("audio, audio, data", "0 1 2", "sendrecv - data", "0 2"),
        ("audio recvonly, audio sendonly", "0 1", "sendonly recvonly", "0 1"),
        ("audio inactive, audio", "0 1", "inactive sendrecv", "0 1"),
        ("video, audio", "", "- sendrecv", ""),
    ],
)
def test_sections_in_any_order_are_answered_on_the_transport_of_their_bundle(
    sections, bundle, answered, answered_bundle
):
    answer = SessionDescription.parse(answer_to(offer := offer_of(sections, bundle)))
    assert " ".join((each.direction or "data") if each.port else "-" for each in answer.media) == answered
    assert " ".join(mid for group in answer.group for mid in group.items) == answered_bundle
    assert read_offer(offer).ice.ufrag == f"mid{(answered_bundle or '1')[0]}"


def test_video_is_answered_in_its_first_codec_that_is_served_with_limits_and_its_orientation():
    video = [
        *("m=video 9 UDP/TLS/RTP/SAVPF 45 97 102 96", "a=mid:1", "a=extmap:13 urn:3gpp:video-orientation"),
        *("a=rtpmap:96 VP8/90000", "a=rtpmap:45 AV1/90000", "a=rtpmap:97 rtx/90000", "a=rtpmap:102 H264/90000"),
        "a=fmtp:102 packetization-mode=1;profile-level-id=640c1f",
    ]
    text = answer_to("\n".join([*OFFER[:13], *video]))
    (codec,) = (section := SessionDescription.parse(text).media[1]).rtp.codecs
    assert (codec.payloadType, codec.parameters["profile-level-id"]) == (102, "640c1f")
    assert {(each.type, each.parameter) for each in codec.rtcpFeedback} >= {("nack", None), ("nack", "pli")}
    assert [each.id for each in section.extmap] == [13]
    assert "c=IN IP4 0.0.0.0\r\nb=AS:1000\r\n" in text  # Firefox takes the lines of a section only in SDP's order.


@pytest.mark.parametrize(
    ("sections", "bundle", "cause"),
    [("audio stopped, video", "1", "no audio"), ("pcmu", "0", "lacks Opus"), ("audio, data", "0", "one BUNDLE")],
)
def test_an_offer_that_cannot_be_served_is_told_why(sections, bundle, cause):
    with pytest.raises(Refusal, match=cause):
        read_offer(offer_of(sections, bundle))


@pytest.mark.parametrize(("stated", "obeyed"), [(None, 65_536), (8192, 8192), (0, 262_144), (10**9, 262_144)])
def test_the_clients_message_size_is_obeyed(stated, obeyed):
    lines = OFFER + [f"a=max-message-size:{stated}"] * (stated is not None)
    assert read_offer("\n".join(lines)).max_message_bytes == obeyed


@given(st.integers(0, len(OFFER) - 1), st.integers(0, 50), st.text(max_size=8))
def test_a_damaged_offer_is_answered_or_refused(line, keep, ending):
    damaged = [*OFFER[:line], OFFER[line][:keep] + ending, *OFFER[line + 1 :]]
    try:
        answer = answer_to("\n".join(damaged))
    except Refusal as refusal:
        answer = refusal.problem.code
    assert answer == "invalid_offer" or answer.count("a=ice-lite") == 1


JSON = st.recursive(
    st.integers(0, 9) | st.integers(0, 3000).map("x".__mul__),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text("abcdefg", max_size=2), inner, max_size=6),
    max_leaves=30,
)


@given(st.dictionaries(st.sampled_from(["item", "response", "session", "delta"]), JSON))
def test_an_event_is_fitted_and_keeps_its_type_and_number(fields):
    event = orjson.dumps({"type": "response.done", "server_event_seq": 12, **fields})
    got = orjson.loads(sent := fitted(event, 4096))
    assert (len(sent) <= 4096, got["type"], got["server_event_seq"]) == (True, "response.done", 12)
    assert ("omitted" in got) == (len(event) > 4096)


def test_a_retrieved_message_that_is_too_large_loses_its_audio_before_its_image():
    content = [{"type": "input_audio", "audio": "a" * 2000}, {"type": "input_image", "image_url": "i" * 3000}]
    got = orjson.loads(
        fitted(orjson.dumps({"type": "conversation.item.retrieved", "item": {"content": content}}), 4096)
    )
    assert got["item"]["content"] == [{"type": "input_audio", "audio": ""}, content[1]]
    assert got["omitted"] == ["item.content[0].audio"]


@pytest.fixture
def udp():
    with addresses.bind("127.0.0.1", None, 0) as bound:
        yield bound


def test_addresses_as_they_are_typed(udp):
    port = udp.getsockname()[1]
    typed = ["203.0.113.7", "2001:db8::1", "[2001:db8::1]:5", "localhost:7-8"]
    found = [("203.0.113.7", port), ("2001:db8::1", port), ("2001:db8::1", 5), ("127.0.0.1", 7), ("127.0.0.1", 8)]
    assert addresses.resolve(typed, udp) == found


@pytest.mark.parametrize(
    "typed", ["udp://127.0.0.1", "127.0.0.1:0", "127.0.0.1:9-8", "127.0.0.1:70000", "127.0.0.1:1-99"]
)
def test_a_bad_address_names_its_flag(udp, typed):
    with pytest.raises(StartupError, match="--webrtc-address"):
        addresses.resolve([typed], udp)


def test_an_address_without_a_port_has_the_mapped_ports(udp):
    found = addresses.resolve(["203.0.113.7", "203.0.113.8:5"], udp, "7-8")
    assert found == [("203.0.113.7", 7), ("203.0.113.7", 8), ("203.0.113.8", 5)]
    with pytest.raises(StartupError, match="--webrtc-mapped-ports"):
        addresses.resolve([], udp, "7:8")


def test_a_public_name_that_the_machine_lists_as_loopback_is_refused(udp, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(None, None, None, "", ("127.0.1.1", 0))])
    with pytest.raises(StartupError, match="give this machine's public address"):
        addresses.resolve(["voice.example.com"], udp)


def test_a_container_that_is_published_on_loopback_names_its_own_address_first():
    published = [("127.0.0.1", 7), ("127.0.0.1", 8)]
    with socket.socket(type=socket.SOCK_DGRAM) as unbound:
        assert Candidates(unbound, published).for_request("localhost", "172.18.0.2") == [("172.18.0.2", 0), *published]
        assert Candidates(unbound, [("203.0.113.7", 7)]).for_request("localhost", "172.18.0.2") == [("203.0.113.7", 7)]


def test_the_handshake_is_answered_where_it_came_from_and_later_only_an_address_that_answers_is_followed():
    sent = []
    ice = IceLite(Credentials("theirs", "p" * 22), lambda datagram, address: sent.append((datagram, address)))
    check = stun.Message(stun.Method.BINDING, stun.Class.REQUEST)
    check.add_message_integrity(ice.local.password.encode())
    first, second = ("192.0.2.1", 7), ("192.0.2.2", 7)
    for address in (first, second):
        assert ice.answer_check(stun.parse_message(bytes(check)), address)
    ice.follow(second)
    ice.send(b"handshake")
    assert sent[-1] == (b"handshake", second)
    ice.follow(first)
    ice.send(b"media")
    assert sent[-1] == (b"media", second)


def test_a_strangers_datagram_rules_out_no_port(udp):
    candidates = Candidates(udp, published := [("203.0.113.7", 7), ("203.0.113.7", 8)])
    candidates.receive_datagram(b"\xff" + bytes(16))
    assert candidates.for_request("localhost", "127.0.0.1") == published


@pytest.mark.parametrize(
    ("origin", "address", "reaches"),
    [
        ("-", "192.0.2.1", True),
        ("mozilla...THIS_IS_SDPARTA-99.0", "192.0.2.1", False),
        ("mozilla...THIS_IS_SDPARTA-99.0", "127.0.0.1", True),
    ],
)
def test_firefox_reaches_loopback_only_from_loopback(origin, address, reaches):
    text = "\n".join([*OFFER, f"a=candidate:0 1 UDP 2122252543 {address} 5000 typ host"])
    assert read_offer(text.replace("o=-", f"o={origin}")).reaches_loopback == reaches


def test_a_gateway_on_every_address_announces_those_that_the_request_used():
    with socket.socket(type=socket.SOCK_DGRAM) as unbound:
        assert addresses.guess(unbound, "203.0.113.7", "10.0.0.2") == [("203.0.113.7", 0), ("10.0.0.2", 0)]
        assert addresses.guess(unbound, "voice.example.com", "10.0.0.2") == [("10.0.0.2", 0)]


def test_a_default_port_that_is_taken_gives_way(udp):
    with addresses.bind("127.0.0.1", None, udp.getsockname()[1]) as second:
        assert second.getsockname() != udp.getsockname()
