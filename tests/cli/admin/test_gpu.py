"""`stayline gpu`, and a worker that says the same, on scripted machines."""

import os
import re

import pytest

from stayline.runtime.placement import Placement
from stayline_cli.up import chat_server, preset_choice
from tests.support.hardware.gpus import GIB, GTX_1080, RTX_4090, T4, Machine, looking_anew
from tests.support.processes import Process, run_stayline, stayline


@pytest.fixture
def on(tmp_path, monkeypatch):
    """Returns the variables with which a process finds that machine."""

    def on(machine):
        machine.install(tmp_path, monkeypatch)
        return {"PYTHONPATH": os.environ["PYTHONPATH"]}

    with looking_anew():
        yield on


def rows_in(text):
    return {row[0]: row[1:] for line in text.splitlines() if len(row := re.split(" {2,}", line)) > 1}


@pytest.mark.models
def test_it_shows_each_card_and_each_slot_and_fails_if_one_falls_back(on):
    machine = Machine([GTX_1080, RTX_4090], has_onnx_gpu=False)
    result = run_stayline("gpu", "--llm-url", "http://127.0.0.1:1", **on(machine))
    rows = rows_in(result.stdout)
    assert result.stdout.startswith("NVIDIA driver 580.65.06, torch 2.16.0+cu132, onnxruntime")
    assert rows["cuda:0"] == ["NVIDIA GeForce GTX 1080", "6.1", "-", "no", "no"]
    assert rows["cuda:1"] == ["NVIDIA GeForce RTX 4090", "8.9", "23.0 GiB", "yes", "no"]
    devices = {slot: rows[slot][0] for slot in ("detection", "recognition", "chat", "speech")}
    assert devices == {"detection": "cpu", "recognition": "cuda:1", "chat": "elsewhere", "speech": "cpu"}
    assert "onnxruntime-gpu" in rows["speech"][1]
    assert result.returncode == 1


@pytest.mark.models
def test_a_preset_is_chosen_only_by_the_cards_that_its_workers_can_take(on):
    on(Machine([GTX_1080, RTX_4090, T4]))
    assert preset_choice._free_gpu_bytes("auto") == [0, 23 * GIB, 14 * GIB]
    assert preset_choice._free_gpu_bytes("cuda:2") == [0, 0, 14 * GIB]


@pytest.mark.models
def test_with_an_old_driver_a_worker_starts_on_the_cpu_and_it_and_status_say_why(deployment, tmp_path, monkeypatch):
    Machine([T4], "550.54.15").install_nvidia_smi(tmp_path, monkeypatch)
    redis = deployment.start_redis()
    flags = ("--llm-url", "http://127.0.0.1:1", "--llm-model", "m", "--turn-model", "none", "--admission", "fixed")
    command = stayline("worker", "--redis-url", redis.url, *flags)
    worker = deployment.add(Process(command, tmp_path / "worker.log", CUDA_VISIBLE_DEVICES=""))
    worker.wait_until(lambda: "is ready" in worker.log, "the worker")
    (reason,) = set(re.findall(r"WARNING (?:Recognition|Speech) runs on the CPU: (.*)", worker.log))
    assert "`make -B install` takes the build for CUDA 12" in reason
    shown = run_stayline("status", "--redis-url", redis.url).stdout
    assert re.findall(r"1 on \S+ +(\w+) +cpu +" + re.escape(reason), shown) == ["recognition", "speech"]


@pytest.mark.parametrize(
    ("listed", "wanted"),
    [
        ("  BLAS: MKL (0 MiB, 0 MiB free)", Placement("cpu", "this build of llama.cpp finds no GPU", is_fallback=True)),
        ("  CUDA0: NVIDIA T4 (15095 MiB, 14900 MiB free)", Placement("gpu", "llama.cpp finds NVIDIA T4")),
    ],
)
def test_llama_cpp_is_asked_whether_it_has_the_gpu(tmp_path, monkeypatch, listed, wanted):
    program, model = tmp_path / "llama-server", tmp_path / "model.gguf"
    program.write_text(f'#!/bin/sh\n[ "$*" = --list-devices ] && printf "Available devices:\\n{listed}\\n"\n')
    program.chmod(0o755)
    model.write_bytes(b"GGUF....tokenizer.chat_template")
    monkeypatch.setattr(chat_server, "find_program", lambda _: str(program))
    Machine([T4]).install_nvidia_smi(tmp_path, monkeypatch)
    flags = {"preset": "small", "engine": "cascade", "llm_model": str(model), "llm_url": None, "llm_context": None}
    with looking_anew():
        assert chat_server.plan_chat_server(flags)[0].placement() == wanted
