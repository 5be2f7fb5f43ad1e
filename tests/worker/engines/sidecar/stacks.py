"""A deployment around a sidecar, and a caller for it."""

import asyncio
import contextlib

import orjson

from stayline import audio
from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.runtime.tasks import Background
from tests.support.calls import Api, words_of
from tests.support.clients.phones import PHONE_FLAGS, ULAW, Twilio
from tests.support.clients.wire import append, text_of
from tests.support.processes import ROOT, Deployment, Process, client_python, free_port
from tests.support.servers.backend import Backend, Plain
from tests.support.sounds import noise, silence, tone
from tests.support.waiting import eventually

BOOK = {
    "type": "function",
    "name": "book_table",
    "parameters": {"type": "object", "properties": {"people": {"type": "integer"}}, "required": ["people"]},
}
# Has a scripted model call that tool whenever the caller has spoken.
BOOKING = {"instructions": 'call:{"name": "book_table", "arguments": {"people": 4}}', "tools": [BOOK]}


class Sidecar(Process):
    def __init__(self, model, folder, tokenizer=""):
        self.port, self._record = free_port(), folder / "record"
        self.url = f"ws://127.0.0.1:{self.port}"
        script = ROOT / "tests/support/servers/sidecar/serve.py"
        command = [client_python("vllm_omni"), script, model, self.port, self._record, tokenizer]
        super().__init__(command, folder / "sidecar.log")

    def start(self):
        self.forget()
        starts = self.log.count("Uvicorn running") if self._log_path.exists() else 0
        super().start()
        self.wait_until(lambda: self.log.count("Uvicorn running") > starts, "the sidecar")

    def forget(self):
        self._record.write_bytes(b"")

    def saw(self, kind):
        """The contexts opened, the units heard, the sessions resumed, or those ended."""
        lines = (orjson.loads(line) for line in self._record.read_bytes().split(b"\n")[:-1])
        return [line for line in lines if kind in line]


class SidecarStack(Deployment):
    def ensure_two_workers(self):
        for _ in range(2 - sum(worker.alive for worker in self.workers)):
            self.workers.append(self.worker(*self.flags, engine=self.engine))
            self.workers[-1].ready()

    def hears(self, *transcripts):
        """What the recognizer makes of the caller's next turns."""
        self.recognizer.replies += [Plain(200, {"text": text}) for text in transcripts]


@contextlib.contextmanager
def stack_for(model, folder, *flags, engine="loud_sidecar", tokenizer="", has_voice=False):
    """Noise counts as speech, and scripted servers are the recognizer and the voice for exact words."""
    with SidecarStack(folder) as stack, Backend() as stack.recognizer, Backend() as voice:
        stack.recognizer.default = Plain(200, {"text": "What I said."})
        voice.default = Plain(200, convert(tone(100), NATIVE, AudioFormat("wav", 24_000)))
        stack.sidecar = stack.add(Sidecar(model, folder, tokenizer))
        stack.engine = f"tests.support.engines.{engine}"
        stack.flags = ("--sidecar-url", stack.sidecar.url, "--asr-url", stack.recognizer.url, *flags)
        stack.flags += ("--tts-url", voice.url) if has_voice else ()
        yield stack.start(workers=2, engine=stack.engine, worker_flags=stack.flags)


@contextlib.asynccontextmanager
async def microphone(wire):
    """Sends in real time what is put into the list that it gives, and otherwise silence."""
    queued = []

    async def run():
        while True:
            await wire.send(append(queued.pop(0) if queued else silence(100)))
            await asyncio.sleep(0.1)

    async with Background() as background:
        background.spawn(run())
        yield queued


async def check_a_recorded_phone_call(stack):
    """A caller speaks and is answered, and the record and the recording have both sides."""
    flags = (*PHONE_FLAGS, "--archive", stack.folder / "archive", "--record")
    gateway = await asyncio.to_thread(lambda: stack.gateway(*flags).ready())
    api, phone = Api(gateway), Twilio([gateway]).dial()
    call_id = await phone.answered()
    phone.handset.say(noise(500))

    async def has_both_sides():
        said = [(item["role"], words_of(item)) for item in (await api.record(call_id))["items"]]
        return ("user", "What I said.") in said and any(words.startswith("heard 1") for _, words in said)

    await eventually(has_both_sides, "a turn and its answer")
    await eventually(lambda: loud_ms(convert(bytes(phone.handset.played), ULAW, NATIVE)) >= 400, "speech")
    await phone.hang_up()
    await phone.last_verb()
    caller, assistant = await api.channels(call_id)
    assert loud_ms(caller) >= 400
    assert loud_ms(assistant) >= 100
    gateway.kill()


def loud_ms(pcm):
    return sum(20 for frame in audio.split(pcm, 20) if audio.rms(frame) > 0.02)


def speech(duration_ms):
    return audio.split(noise(duration_ms), 100)


async def next_words(wire):
    """Those of the next response that has any."""
    while not (done := await wire.until("response.done"))["response"]["output"]:
        pass
    return text_of(done)
