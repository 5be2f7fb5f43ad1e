"""The sidecar engine against vllm-omni's real session stack. No model runs: see `tests/support/servers/sidecar`."""

import pytest
import soundfile
from tokenizers import Tokenizer, models, pre_tokenizers

from stayline import audio
from tests.support.clients.wire import Wire
from tests.support.sounds import tone
from tests.support.waiting import eventually
from tests.worker.engines.sidecar.stacks import stack_for

_MARKERS = ["<|im_start|>", "<|im_end|>", "<|audio_start|>", "<|audio_end|>"]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A folder with a tokenizer that makes one token of each word, mark and marker."""
    folder = tmp_path_factory.mktemp("checkpoint")
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(_MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, duration_ms in (("anna", 3000), ("ben", 2000)):
        soundfile.write(folder / f"{name}.wav", audio.to_float(tone(duration_ms)), audio.SAMPLE_RATE)
    return folder


@pytest.fixture(scope="package")
def native(tmp_path_factory, checkpoint):
    """MiniCPM-o, under the engine's own name for it."""
    flags = ("--ref-voice", f"anna={checkpoint / 'anna.wav'},{checkpoint / 'ben.wav'}", "--llm-model", checkpoint)
    folder, tokenizer = tmp_path_factory.mktemp("native"), checkpoint / "tokenizer.json"
    with stack_for("minicpm-o", folder, *flags, engine="loud_minicpm", tokenizer=tokenizer) as stack:
        yield stack


@pytest.fixture
async def call(stack, wires):
    """Opens a call on the module's `stack`, and ends it afterwards, for the sidecar has few places."""
    opened, sidecar = [], stack.sidecar

    async def open_(settings=None, kind=Wire):
        sidecar.forget()
        opened.append(await wires(kind).open(stack.url, settings))
        return opened[-1]

    stack.ensure_two_workers()
    stack.recognizer.reset()
    yield open_
    for wire in opened:
        await wire.hang_up()
    # Hanging up frees the sidecar's place at once.
    await eventually(
        lambda: {c["context"] for c in sidecar.saw("context")} <= {e["ended"] for e in sidecar.saw("ended")}
    )
