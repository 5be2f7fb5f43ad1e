"""Each program in `examples/`, with its client as PyPI has it, holds a spoken conversation with the real models."""

import subprocess
import sys

import orjson
import pytest
import soundfile

from stayline import audio
from tests.e2e.real_models.words import words
from tests.support.conformance import check_conformance
from tests.support.processes import ROOT, client_python, environment
from tests.support.wire import of_type, text_of, types_of

pytestmark = pytest.mark.models

NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true", "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def clips(tmp_path_factory, say):
    folder = tmp_path_factory.mktemp("clips")
    for name, text in [("first", "Explain what a computer is."), ("second", "Please tell me the weather in Paris.")]:
        soundfile.write(folder / f"{name}.wav", audio.to_float(say(text)), audio.SAMPLE_RATE)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("example", sorted(path.stem for path in ROOT.glob("examples/with_*.py")))
def test_it_interrupts_an_answer_and_gets_a_tool_called(stack, clips, example):
    client, redis = example.removeprefix("with_"), stack.redis.client
    python = sys.executable if client.startswith("openai") else client_python(client)
    earlier = set(redis.keys("*:out"))
    command = [python, ROOT / f"examples/{example}.py", *clips, "--url", stack.url.removesuffix("/v1/realtime")]
    result = subprocess.run(command, env=environment(**NO_TELEMETRY), capture_output=True, text=True, timeout=120)
    print(result.stdout, result.stderr)
    assert (result.returncode, "Error" in result.stdout, "Traceback" in result.stderr) == (0, False, False)
    lines = result.stdout.splitlines()
    assert lines.index("(interrupted)") < lines.index("Tool: get_weather('Paris')")
    assert "sunny" in words(result.stdout)

    (log,) = set(redis.keys("*:out")) - earlier
    sent = [orjson.loads(fields[b"d"]) for _, fields in redis.xrange(log)]
    # LiveKit cancels when it hears of speech, by when the server has. It expects this error, as from OpenAI.
    harmless = {"response_cancel_not_active"} if client == "livekit" else set()
    assert {event["error"]["code"] for event in of_type(sent, "error")} <= harmless
    assert len(of_type(sent, "response.function_call_arguments.done")) == 1
    assert ("playback.acknowledged" if client == "vllm_omni" else "conversation.item.truncated") in types_of(sent)
    assert "sunny" in words(text_of(of_type(sent, "response.done")[-1]))
    if client != "vllm_omni":
        for event in sent:
            check_conformance(event, beta=client == "openai_beta")
