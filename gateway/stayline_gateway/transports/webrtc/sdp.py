"""Reads a client's offer, and writes the answer. Nothing in an offer decides where the gateway sends.

A call has one transport. `read_offer` chooses the section that serves each purpose, from those that can share it, and
the answer rejects all others. But the section whose transport the others share cannot be rejected (RFC 8843, 7.3.3).
If that one has no purpose, as with video in a codec that is not served, it is accepted and inactive.
"""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from aiortc import RTCDtlsParameters, RTCSctpCapabilities
from aiortc.sdp import MediaDescription, SessionDescription, parameters_to_sdp

from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_CHANNEL_MESSAGE_BYTES, MAX_OFFER_LINES
from stayline_gateway.transports.webrtc.addresses import Address
from stayline_gateway.transports.webrtc.video.offer import VideoOffer, answer_video, choose_video

SCTP_PORT = 5000
# RFC 8841's limit for a peer that states none. Below the other, even an error might not fit.
_DEFAULT_MESSAGE_BYTES, _MIN_MESSAGE_BYTES = 65_536, 4096
_ICE_TOKEN = re.compile(r"[\x21-\x7e]{4,256}")
_LOOPBACK_CANDIDATE = re.compile(r"^a=candidate:(?:\S+ ){4}(?:127\.|::1 )", re.MULTILINE)
# By whether we send, and whether we receive.
_DIRECTIONS = {
    (True, True): "sendrecv",
    (True, False): "sendonly",
    (False, True): "recvonly",
    (False, False): "inactive",
}


@dataclass(frozen=True)
class Credentials:
    ufrag: str
    password: str


@dataclass(frozen=True)
class SdpOffer:
    sections: Sequence[MediaDescription]
    # The sections that share the call's transport, beginning with the one that describes it; and if that is a BUNDLE.
    bundle: Sequence[MediaDescription]
    is_bundled: bool
    # The sections for the client's voice and for ours, which are usually one, and for data channels.
    microphone: MediaDescription
    speaker: MediaDescription
    data: MediaDescription | None
    video: VideoOffer | None
    ice: Credentials
    dtls: RTCDtlsParameters
    reaches_loopback: bool

    @property
    def wants_audio(self) -> bool:
        return _receives(self.speaker)

    @property
    def sctp_port(self) -> int:
        return (self.data.sctp_port or next(iter(self.data.sctpmap), SCTP_PORT)) if self.data else 0

    @property
    def max_message_bytes(self) -> int:
        stated: RTCSctpCapabilities | None = self.data.sctpCapabilities if self.data else None
        size = stated.maxMessageSize if stated else _DEFAULT_MESSAGE_BYTES
        return min(size or MAX_CHANNEL_MESSAGE_BYTES, MAX_CHANNEL_MESSAGE_BYTES)


def opus_type(section: MediaDescription) -> int:
    """The payload type that a section gives Opus, or -1."""
    types = (codec.payloadType for codec in section.rtp.codecs if codec.mimeType.lower() == "audio/opus")
    return next((number for number in types if number is not None and number in section.fmt), -1)


def _sends(section: MediaDescription) -> bool:
    return section.direction not in ("recvonly", "inactive")


def _receives(section: MediaDescription) -> bool:
    return section.direction not in ("sendonly", "inactive")


def read_offer(text: str) -> SdpOffer:
    session = _parse(text)
    # A client marks a section that it has stopped with port 0, and so too one that works only within its bundle.
    live = [each for each in session.media if each.port or each.bundle_only]
    if not any(each.kind == "audio" for each in live):
        raise _invalid("it has no audio: add a microphone's track before making the offer")
    if not (sounds := [each for each in live if opus_type(each) >= 0]):
        raise _invalid("its audio lacks Opus, the only codec that is served")
    microphone = next(filter(_sends, sounds), None) or next(filter(_receives, sounds), sounds[0])
    group = _bundle_of(microphone, session, live)
    bundle = group or [microphone]
    speaker = next((each for each in (microphone, *sounds) if each in bundle and _receives(each)), microphone)
    channels = [each for each in live if each.kind == "application" and "SCTP" in each.profile]
    data = next((each for each in channels if each in bundle), None)
    if channels and not data:
        raise _invalid("its audio and its data channel must be in one BUNDLE group")
    video = choose_video([each for each in bundle if each.kind == "video" and _sends(each)], opus_type(microphone))
    ice, dtls = _transport_of(bundle[0])
    # Firefox pairs a loopback address only with one of its own, and has none unless a preference is changed.
    is_firefox = (session.origin or "").startswith("mozilla")
    reaches_loopback = not is_firefox or bool(_LOOPBACK_CANDIDATE.search(text))
    offer = SdpOffer(session.media, bundle, bool(group), microphone, speaker, data, video, ice, dtls, reaches_loopback)
    if offer.max_message_bytes < _MIN_MESSAGE_BYTES or not 0 <= offer.sctp_port < 1 << 16:
        raise _invalid(f"its data channel needs a valid port, and messages of at least {_MIN_MESSAGE_BYTES} bytes")
    return offer


def _parse(text: str) -> SessionDescription:
    lines = [line.strip() for line in text.strip().splitlines()]
    if len(lines) > MAX_OFFER_LINES:
        raise _invalid(f"it has {len(lines)} lines, and the limit is {MAX_OFFER_LINES}")
    if lines[:1] != ["v=0"]:
        raise _invalid("it is not SDP, which begins with the line 'v=0'")
    try:
        return SessionDescription.parse("\n".join(line for line in lines if not line.startswith("a=candidate")))
    except Exception:  # The parser has no error of its own, and fails in every way that Python can.
        raise _invalid("one of its lines is malformed") from None


def _bundle_of(
    section: MediaDescription, session: SessionDescription, live: Sequence[MediaDescription]
) -> list[MediaDescription]:
    """The live sections of its BUNDLE group, in the group's order. Empty if it is in none."""
    by_mid = {each.rtp.muxId: each for each in live}
    groups = (dict.fromkeys(map(str, group.items)) for group in session.group if group.semantic == "BUNDLE")
    bundles = ([by_mid[mid] for mid in mids if mid in by_mid] for mids in groups)
    return next((bundle for bundle in bundles if section in bundle), [])


def _transport_of(first: MediaDescription) -> tuple[Credentials, RTCDtlsParameters]:
    if not (first.dtls and first.dtls.fingerprints):
        raise _invalid("it lacks 'a=fingerprint' or 'a=setup'")
    ufrag, password = (first.ice.usernameFragment or "", first.ice.password or "") if first.ice else ("", "")
    if not (_ICE_TOKEN.fullmatch(ufrag) and _ICE_TOKEN.fullmatch(password)):
        raise _invalid("it lacks a valid 'a=ice-ufrag' or 'a=ice-pwd'")
    if first.ice and first.ice.iceLite:
        raise _invalid("it is ICE-lite, as this server is, so neither side would connect")
    return Credentials(ufrag, password), first.dtls


def write_answer(offer: SdpOffer, ice: Credentials, fingerprint: str, ssrc: int, candidates: Sequence[Address]) -> str:
    transport = [
        f"a=ice-ufrag:{ice.ufrag}",
        f"a=ice-pwd:{ice.password}",
        f"a=fingerprint:sha-256 {fingerprint}",
        f"a=setup:{'active' if offer.dtls.role == 'server' else 'passive'}",
        *(
            f"a=candidate:{n} 1 udp {2130706431 - 256 * n} {ip} {port} typ host"
            for n, (ip, port) in enumerate(candidates)
        ),
        "a=end-of-candidates",
    ]
    accepted = {section: media for section in offer.bundle if (media := _accept(offer, section, ssrc))}
    lines = ["v=0", f"o=- {secrets.randbits(62)} 1 IN IP4 0.0.0.0", "s=-", "t=0 0", "a=ice-lite"]
    if offer.is_bundled:
        lines.append(f"a=group:BUNDLE {' '.join(section.rtp.muxId for section in accepted)}")
    for section in offer.sections:
        if section in accepted:
            first, *rest = [*accepted[section], *transport]
        else:
            first, rest = f"m={section.kind} 0 {section.profile} {section.fmt[0]}", ["a=inactive"]
        lines += [first, "c=IN IP4 0.0.0.0", *rest, *([f"a=mid:{section.rtp.muxId}"] if section.rtp.muxId else [])]
    return "\r\n".join([*lines, ""])


def _accept(offer: SdpOffer, section: MediaDescription, ssrc: int) -> list[str]:
    """The answer's lines for a section of the bundle, without the transport's. Empty if it is rejected."""
    if section in (offer.microphone, offer.speaker):
        return _audio(offer, section, ssrc)
    if section is offer.data:
        return _data(section)
    if offer.video and section is offer.video.section:
        return answer_video(offer.video)
    return _inactive(section) if section is offer.bundle[0] else []


def _audio(offer: SdpOffer, section: MediaDescription, ssrc: int) -> list[str]:
    number = opus_type(section)
    speaks, listens = section is offer.speaker and offer.wants_audio, section is offer.microphone and _sends(section)
    return [
        f"m=audio 9 {section.profile} {number}",
        f"a={_DIRECTIONS[speaks, listens]}",
        "a=rtcp-mux",
        # SDP always names Opus so, whatever its rate and channels are.
        f"a=rtpmap:{number} opus/48000/2",
        f"a=fmtp:{number} minptime=10;useinbandfec=1",
        *(["a=msid:stayline voice", f"a=ssrc:{ssrc} cname:stayline"] if speaks else []),
    ]


def _inactive(section: MediaDescription) -> list[str]:
    """Even a section that carries nothing needs a format that both sides know."""
    number = section.fmt[0]
    lines = [f"m={section.kind} 9 {section.profile} {number}", "a=inactive", "a=rtcp-mux"]
    if codec := next((each for each in section.rtp.codecs if each.payloadType == number), None):
        lines.append(f"a=rtpmap:{number} {codec}")
        if codec.parameters:
            lines.append(f"a=fmtp:{number} {parameters_to_sdp(codec.parameters)}")
    return lines


def _data(section: MediaDescription) -> list[str]:
    size = f"a=max-message-size:{MAX_CHANNEL_MESSAGE_BYTES}"
    if section.sctpmap:  # The spelling from before RFC 8841.
        return [f"m=application 9 DTLS/SCTP {SCTP_PORT}", f"a=sctpmap:{SCTP_PORT} webrtc-datachannel 65535", size]
    return [f"m=application 9 {section.profile} webrtc-datachannel", f"a=sctp-port:{SCTP_PORT}", size]


def _invalid(why: str) -> Refusal:
    return Refusal("invalid_offer", f"That offer cannot be answered: {why}.", "sdp")
