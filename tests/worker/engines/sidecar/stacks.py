"""A deployment around a sidecar, and a caller for it."""

import asyncio
import contextlib

import orjson

from stayline import audio
from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.runtime.tasks import Background
from tests.support.clients.wire import append, text_of
from tests.support.processes import ROOT, Deployment, Process, client_python, free_port
from tests.support.servers.backend import Backend, Plain
from tests.support.sounds import noise, silence, tone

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


def speech(duration_ms):
    return audio.split(noise(duration_ms), 100)


async def next_words(wire):
    """Those of the next response that has any."""
    while not (done := await wire.until("response.done"))["response"]["output"]:
        pass
    return text_of(done)
