"""What we pass to vLLM, read by its own parser and classes. STAYLINE_TEST_VLLM_PYTHON names a Python that has it."""

import json
import os
import re
import subprocess
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from stayline.domain.config import NamedTool, Tool
from stayline.responses_api.offer import Sampling
from stayline_cli.up import chat_server
from stayline_worker.engine import Message, ToolCall
from stayline_worker.llm.base import ChatRequest
from tests.support.clients.photos import prepared
from tests.support.processes import ROOT
from tests.support.servers.backend import Backend, calls, says
from tests.worker.llm.talking import chat_for, request

(PIN,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["vllm"]
RELEASE = re.match(r"vllm>=([\d.]+),", PIN)[1]
WEATHER = Tool("weather", "Tell the weather.", {"type": "object", "properties": {}})


def test_the_image_is_of_the_release_that_the_extra_pins():
    assert f"vllm/vllm-openai:v{RELEASE}." in (ROOT / "deploy/model-server.Dockerfile").read_text()


@pytest.fixture(scope="module")
def vllm():
    if not (python := os.environ.get("STAYLINE_TEST_VLLM_PYTHON")):
        pytest.skip("STAYLINE_TEST_VLLM_PYTHON is not set")
    command = [python, "-P", Path(__file__).with_name("vllm_probe.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:

        def ask(kind, given=None):
            print(json.dumps([kind, given]), file=probe.stdin, flush=True)
            answer = json.loads(probe.stdout.readline())
            if "error" in answer:
                raise ValueError(answer["error"])
            return answer["result"]

        assert ask("version").startswith(f"{RELEASE}.")
        yield ask


@pytest.mark.parametrize(("flags", "share"), [({"preset": "gpu"}, 0.85), ({"preset": "small", "vllm": "a/b"}, 0.7)])
def test_it_takes_the_flags_of_up(vllm, monkeypatch, flags, share):
    monkeypatch.setattr(chat_server, "find_program", lambda name: name)
    server, _ = chat_server.plan_chat_server({"engine": "cascade", "llm_model": None, "llm_url": None} | flags)
    read = vllm("serve", server.child._command[2:])
    assert (read["gpu_memory_utilization"], read["port"], read["tool_call_parser"]) == (share, server.port, "hermes")


@pytest.mark.parametrize(("variant", "switches"), [("gpu", {"enable_thinking": False}), ("vllm", None)])
def test_it_takes_the_flags_of_compose(vllm, compose, variant, switches):
    read = vllm("serve", compose(variant)["vllm"]["command"])
    assert (read["enable_auto_tool_choice"], read["default_chat_template_kwargs"]) == (True, switches)


@pytest.mark.parametrize("mistake", ["--no-such-flag", "--tool-call-parser=nobodys", "--reasoning-parser=nobodys"])
def test_it_would_refuse_a_wrong_flag(vllm, mistake):
    with pytest.raises(ValueError, match=r"SystemExit|nobodys"):
        vllm("serve", ["a/b", "--tool-call-parser=hermes", mistake])


async def test_it_knows_every_field_of_our_requests(vllm):
    history = [
        Message("user", "Look.", images=(prepared("red"),)),
        Message("assistant", "", calls=(ToolCall("weather", "{}", "call_1"),)),
        Message("tool", "sunny", call_id="call_1"),
    ]
    job = ChatRequest("resp_1", [{"role": "user", "content": "Hi"}], max_tokens=9)
    schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}, "strict": True}}
    sampling = dict.fromkeys(Sampling.__struct_fields__, 1) | {"stop": ["."]}
    named = request(tools=(WEATHER,), tool_choice=NamedTool("weather"), parallel_tool_calls=False)
    asked = [
        ChatRequest.for_call(request(history, tools=(WEATHER,), temperature=0.5, max_output_tokens=9)),
        ChatRequest.for_call(request(spoken_text="Hel")),
        ChatRequest.for_call(named),
        replace(job, sampling=sampling, top_logprobs=2, reasoning_effort="low", response_format=schema),
        replace(job, prefill="He"),
    ]
    with Backend() as backend:
        backend.model["owned_by"], counted = "vllm", []
        backend.beside["/tokenize"] = lambda body: counted.append(body) or {"count": 1, "token_strs": ["Hi"]}
        chat = await chat_for(backend)
        backend.replies += [says("Hello."), says("lo."), calls(weather={}), says(), says("llo.")]
        for each in asked:
            async for _ in chat.stream(each):
                pass
        await chat.count_tokens(job)
    assert "image_url" in json.dumps(backend.requests[0])
    assert [vllm("chat", body) for body in backend.requests] == [[]] * len(asked)
    assert vllm("chat", backend.requests[0] | {"nonsense": 1}) == ["nonsense"]
    # To count its tokens, we send the whole request. These fields do not change its prompt.
    ignored = {name for body in counted for name in vllm("tokenize", body)}
    assert ignored == {"max_tokens", "seed", "stream", "stream_options"}
