"""A real Asterisk with the files of deploy/asterisk, and a SIP phone that shows what it gets, packet by packet."""

import asyncio
import contextlib
import hashlib
import itertools
import re
import secrets
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import soundfile

from scripts import asterisk
from stayline import audio
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, FRAME_S
from tests.support.clients.phones import ASTERISK_PASSWORD, OUR_NUMBER, Handset
from tests.support.processes import ROOT, Process, free_port
from tests.support.waiting import eventually

PHONE_PASSWORD, TRUNK_HOST = "the;phones-password", "127.0.0.77"
_PCMU, _KEYS = 0, 101


class Asterisk(Process):
    def __init__(self, folder, gateway, api_port=None, **variables):
        self.address = ("127.0.0.1", free_port())
        # The path of its control socket must be short.
        self._folder = tempfile.TemporaryDirectory(prefix="pbx")
        self.folder = Path(self._folder.name)
        own = {"STAYLINE_ASTERISK_PASSWORD": ASTERISK_PASSWORD, "SIP_PHONE_PASSWORD": PHONE_PASSWORD}
        own |= {"GATEWAY_URL": gateway.http, "SIP_LISTEN": "{}:{}".format(*self.address)}
        own |= {"ASTERISK_ROOT": str(asterisk.ROOT), "ASTERISK_FOLDER": self._folder.name}
        own |= {"ARI_LISTEN": f"127.0.0.1:{api_port}"} if api_port else {}
        command = [ROOT / "deploy/asterisk/start.sh", asterisk.COMMAND]
        super().__init__(command, folder / f"asterisk-{self.address[1]}.log", **own | variables)

    def ready(self):
        return self.wait_until(lambda: "fully booted" in self.tell("core waitfullybooted"), "Asterisk")

    def tell(self, command):
        words = [asterisk.COMMAND, "-C", Path(self._folder.name, "asterisk.conf"), "-rx", command]
        return subprocess.run(words, capture_output=True, text=True, check=False).stdout

    def kill(self):
        super().kill()
        self._folder.cleanup()


class Trunk(asyncio.DatagramProtocol):
    """The carrier's end of the trunk, for several calls at once. Each number that Asterisk dials rings a `SipPhone`."""

    def __init__(self, pbx, port):
        self._pbx, self._port, self._waiting, self._by_call = pbx, port, {}, {}
        self._phones = contextlib.AsyncExitStack()
        # The first INVITE of each call, whether a phone has taken it or not.
        self.invitations = {}

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._sip, _ = await loop.create_datagram_endpoint(lambda: self, (TRUNK_HOST, self._port))
        return self

    async def __aexit__(self, *_):
        await self._phones.aclose()
        self._sip.close()
        await asyncio.sleep(0)

    async def phone(self, number, answers="200 OK"):
        """The phone that takes the next call to that number."""
        phone = SipPhone(self._pbx, host=TRUNK_HOST, user=number, password="", answers=answers)
        self._waiting[number] = await self._phones.enter_async_context(phone)
        return phone

    def datagram_received(self, data, address):
        call = (message := Message(data))["Call-ID"]
        if message.method == "INVITE" and call not in self.invitations:
            self.invitations[call] = message
            self._by_call[call] = self._waiting.pop(re.match("sip:([^@]*)", message.uri)[1], None)
        if phone := self._by_call.get(call):
            phone.datagram_received(data, address)


class Softphone(Process):
    """baresip, which registers, calls, and says a WAV file. It hangs up at the end of that."""

    PASSWORD = "baresips-password"

    def __init__(self, folder, pbx, pcm):
        self._folder, server = folder / "baresip", "{}:{}".format(*pbx.address)
        self._folder.mkdir()
        soundfile.write(self._folder / "said.wav", audio.resample(audio.to_float(pcm), audio.SAMPLE_RATE, 8000), 8000)
        settings = {"sip_listen": "127.0.0.1:0", "net_interface": "127.0.0.1", "dns_server": "127.0.0.1:9"}
        settings |= {"audio_source": f"aufile,{self._folder}/said.wav", "audio_player": "aubridge,none"}
        settings |= {"snd_path": self._folder, "module_path": "/usr/lib/baresip/modules"}
        lines = [f"{name} {value}" for name, value in settings.items()]
        lines += [f"module {name}.so" for name in ("g711", "aufile", "aubridge", "sndfile")]
        (self._folder / "config").write_text("\n".join([*lines, "module_app account.so", "module_app menu.so", ""]))
        (self._folder / "accounts").write_text(f"<sip:phone@{server}>;auth_pass={self.PASSWORD}\n")
        command = ["baresip", "-f", self._folder, "-e", f"/dial sip:{OUR_NUMBER}@{server}"]
        super().__init__(command, folder / "baresip.log")

    def heard(self):
        """Once the call has ended. No RTP comes between replies, so here each follows the last without a pause."""
        samples, rate = soundfile.read(next(self._folder.glob("*-dec.wav")), dtype="float32")
        return audio.to_pcm(audio.resample(samples, rate, audio.SAMPLE_RATE))


class Message:
    def __init__(self, data):
        head, _, self.body = data.decode().partition("\r\n\r\n")
        first, *self.lines = head.split("\r\n")
        self.method, second, _ = first.split(" ", 2)
        self.uri = second
        self.status = int(second) if self.method == "SIP/2.0" else 0

    def __getitem__(self, name):
        return next(line.partition(": ")[2] for line in self.lines if line.lower().startswith(f"{name.lower()}:"))


class SipPhone(asyncio.DatagramProtocol):
    """One call, over UDP on loopback, where nothing is lost.

    If it is called, it `answers` with that status: after "180 Ringing", `pick_up` or `decline` goes on. It says
    that a REFER has ended with `refer_ends`, or with None never does.
    """

    def __init__(self, pbx, *, host="127.0.0.1", port=0, user="phone", password=PHONE_PASSWORD, answers="200 OK"):
        self.answers, self.refer_ends, self.keys_heard, self._key_at = answers, "200 OK", "", None
        self._pbx, self._host, self._port, self._user, self._password = pbx.address, host, port, user, password
        self.handset, self.messages = Handset(), []
        self._id, self._numbers, self._talking, self._keys = secrets.token_hex(8), itertools.count(1), None, []

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._sip, _ = await loop.create_datagram_endpoint(lambda: self, (self._host, self._port))
        self._rtp = socket.socket(type=socket.SOCK_DGRAM)
        self._rtp.bind((self._host, 0))
        loop.add_reader(self._rtp, self._hear)
        self._address = "{}:{}".format(*self._sip.get_extra_info("sockname"))
        return self

    async def __aexit__(self, *_):
        self.hang_up()
        asyncio.get_running_loop().remove_reader(self._rtp)
        self._rtp.close()
        self._sip.close()
        await asyncio.sleep(0)  # Only then is its port free.

    def ring(self, number=OUR_NUMBER, headers=()):
        self._uri = "sip:{}@{}:{}".format(number, *self._pbx)
        self._from, self._to = f"<sip:{self._user}@{self._host}>;tag={self._id}", f"<{self._uri}>"
        self._headers = headers
        self._invite()
        return self

    async def outcome(self):
        """The final status of the INVITE."""
        return await eventually(lambda: getattr(self, "_status", 0), "an answer", 60)

    async def request(self, method):
        return await eventually(lambda: self.got(method), method)

    def got(self, method):
        return next((message for message in self.messages if message.method == method), None)

    def cancel(self):
        self._request("CANCEL", self._invitation)

    def pick_up(self):
        self._reply(invitation := self.got("INVITE"), "200 OK", self._sdp(), self._from)
        self._begin(invitation)

    def decline(self, status):
        self._reply(self.got("INVITE"), status, to=self._from)

    def hang_up(self):
        if self._talking and self._talking.cancel():
            self._request("BYE")

    def press(self, keys):
        """As RFC 4733 has it."""
        for key in keys:
            code = "0123456789*#".index(key)
            steps = [(0, 160 * step) for step in range(1, 6)] + [(0x80, 960)] * 3
            self._keys += [struct.pack("!BBH", code, end | 10, length) for end, length in steps] + [None] * 4

    def _invite(self, *more):
        self._invitation = (next(self._numbers), secrets.token_hex(8))
        self._request("INVITE", self._invitation, *self._headers, *more, body=self._sdp())

    def _request(self, method, transaction=None, *headers, body="", kind="application/sdp"):
        number, branch = transaction or (next(self._numbers), secrets.token_hex(8))
        route = (f"Via: SIP/2.0/UDP {self._address};branch=z9hG4bK{branch}", "Max-Forwards: 70")
        dialog = (f"From: {self._from}", f"To: {self._to}", f"Call-ID: {self._id}", f"CSeq: {number} {method}")
        self._send(f"{method} {self._uri} SIP/2.0", *route, *dialog, *headers, body=body, kind=kind)

    def _reply(self, request, status, body="", to=None):
        kept = [line for line in request.lines if line.startswith(("Via:", "From:", "Call-ID:", "CSeq:"))]
        self._send(f"SIP/2.0 {status}", *kept, f"To: {to or request['To']}", body=body)

    def _send(self, *lines, body="", kind="application/sdp"):
        lines += (f"Contact: <sip:{self._user}@{self._address}>", *([f"Content-Type: {kind}"] if body else ()))
        self._sip.sendto("\r\n".join((*lines, f"Content-Length: {len(body)}", "", body)).encode(), self._pbx)

    def _sdp(self):
        return (
            f"v=0\r\no=- 1 1 IN IP4 {self._host}\r\ns=-\r\nc=IN IP4 {self._host}\r\nt=0 0\r\n"
            f"m=audio {self._rtp.getsockname()[1]} RTP/AVP {_PCMU} {_KEYS}\r\na=rtpmap:{_KEYS} telephone-event/8000\r\n"
        )

    def datagram_received(self, data, address):
        self.messages.append(message := Message(data))
        if message.method == "INVITE":  # We are called.
            self._uri, self._id = message["Contact"].strip("<>"), message["Call-ID"]
            self._from, self._to = f"{message['To']};tag=callee", message["From"]
            self.pick_up() if self.answers == "200 OK" else self.decline(self.answers)
        elif message.method == "CANCEL":
            self._reply(message, "200 OK")
            self.decline("487 Request Terminated")
        elif message.method == "REFER":
            self._reply(message, "202 Accepted")
            state = ("Event: refer", "Subscription-State: terminated;reason=noresource")
            if self.refer_ends:
                self._request("NOTIFY", None, *state, body=f"SIP/2.0 {self.refer_ends}\r\n", kind="message/sipfrag")
        elif message.method == "BYE":
            self._reply(message, "200 OK")
            self._talking.cancel()
        elif message.status >= 200 and message["CSeq"] == f"{getattr(self, '_invitation', (0,))[0]} INVITE":
            self._note_outcome(message)

    def _note_outcome(self, message):
        plain, self._to = self._to, message["To"]
        number, branch = self._invitation
        self._request("ACK", (number, secrets.token_hex(8) if message.status == 200 else branch))
        if message.status == 401 and number == 1 and self._password:
            self._to = plain
            self._invite(self._authorization(dict(re.findall(r'(\w+)="([^"]*)"', message["WWW-Authenticate"]))))
            return
        self._status = message.status
        if message.status == 200:
            self._begin(message)

    def _authorization(self, challenge):
        def md5(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        login = md5(self._user, challenge["realm"], self._password)
        response = md5(login, challenge["nonce"], "00000001", "x", "auth", md5("INVITE", self._uri))
        fields = {name: challenge[name] for name in ("realm", "nonce", "opaque")}
        fields |= {"username": self._user, "uri": self._uri, "response": response, "cnonce": "x"}
        return "Authorization: Digest qop=auth, nc=00000001, " + ", ".join(f'{k}="{v}"' for k, v in fields.items())

    def _begin(self, message):
        peer = (self._pbx[0], int(re.search(r"m=audio (\d+)", message.body)[1]))
        self._talking = self._talking or asyncio.ensure_future(self._talk(peer))

    async def _talk(self, peer):
        began = time.monotonic()
        for index in itertools.count():
            await asyncio.sleep(began + index * FRAME_S - time.monotonic())
            kind, stamp, payload = _PCMU, index * FRAME_BYTES, self.handset.next_frame()
            if self._keys and (key := self._keys.pop(0)):
                if is_first := key[2:] == FRAME_BYTES.to_bytes(2):
                    pressed_at = stamp
                kind, stamp, payload = _KEYS | 0x80 * is_first, pressed_at, key
            with contextlib.suppress(ConnectionError):
                self._rtp.sendto(struct.pack("!BBHII", 0x80, kind, index % 65536, stamp, 1) + payload, peer)

    def _hear(self):
        if (packet := self._rtp.recv(2048))[1] & 0x7F == _PCMU:
            self.handset.play(packet[12:])
        elif packet[1] & 0x7F == _KEYS and packet[4:8] != self._key_at:  # All packets of one press have its time.
            self._key_at, self.keys_heard = packet[4:8], self.keys_heard + "0123456789*#"[packet[12]]
