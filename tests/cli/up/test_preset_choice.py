"""`--preset auto` on machines of each kind."""

import logging

import pytest

from stayline_cli.settings.presets import PRESETS
from stayline_cli.up import preset_choice
from stayline_worker.inference import files, machine

GIB = 1 << 30
UNNAMED = dict.fromkeys(("llm_model", "llm_url", "asr_model", "asr_url", "model_name"))


@pytest.fixture
def choose(monkeypatch, tmp_path, caplog):
    """Returns the flags, and what was said. `ms` is the time of a first phrase for a billion parameters."""

    def choose(cores=16, gib=32, ms=150, gpus=(), has_vllm=False, lacks=None, workers=1, **flags):
        monkeypatch.setattr(machine, "cores", lambda: cores)
        monkeypatch.setattr(machine, "memory_bytes", lambda: gib * GIB)
        monkeypatch.setattr(preset_choice, "_free_gpu_bytes", lambda _: [each * GIB for each in gpus])
        monkeypatch.setattr(preset_choice, "_numbers_from", lambda *_: [ms] if ms else [])
        monkeypatch.setattr(preset_choice, "find_program", lambda _: has_vllm)
        monkeypatch.setattr(files, "can_have", lambda model: model != lacks)
        return preset_choice.with_preset_chosen(UNNAMED | {"preset": "auto"} | flags, workers), caplog.text

    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path)
    caplog.set_level(logging.INFO)
    return choose


@pytest.mark.parametrize(
    ("setting", "preset", "reason"),
    [
        ({}, "large", "takes about 465 ms on 16 cores"),
        ({"ms": 300}, "medium", "'large' would take 930 ms"),
        ({"ms": 400}, "small", "'medium' would take 680 ms"),
        ({"ms": None}, "small", "could not be timed"),
        ({"cores": 2}, "small", "needs 4 cores for each worker, which has 2"),
        ({"gib": 8}, "medium", "'large' needs 14 GiB"),
        ({"workers": 4}, "medium", "about 510 ms on 4 cores"),
        ({"workers": 5}, "small", "which has 3.2"),
        ({"precision": "full"}, "small", "--precision full"),
        ({"lacks": PRESETS["large"]["llm"]}, "medium", "which cannot be fetched"),
        ({"gpus": [23], "has_vllm": True, "cores": 2}, "gpu", "23 GiB free"),
        ({"gpus": [23]}, "large", "'gpu' needs vLLM"),
        ({"gpus": [15, 15], "workers": 3}, "medium", "which has 7.5"),
        ({"gpus": [0, 23], "has_vllm": True}, "large", "each worker has 23 GiB"),
        ({"gpus": [0], "cores": 2}, "small", "needs 4 cores"),
        ({"gpus": [4]}, "small", "7 GiB of a GPU"),
    ],
)
def test_it_is_the_largest_that_fits_and_keeps_the_name_that_clients_know(choose, setting, preset, reason):
    flags, said = choose(**setting)
    assert (flags["preset"], flags["model_name"]) == (preset, "cascade")
    assert f"Using the preset {preset!r}" in said
    assert reason in said


@pytest.mark.parametrize(
    ("named", "wanted"),
    [
        ({"preset": "large", "cores": 2}, ("large", None)),
        ({"model_name": "ours"}, ("large", "ours")),
        ({"llm_model": "mine"}, ("small", None)),
        ({"llm_url": "http://llm", "gpus": [23], "has_vllm": True}, ("large", None)),
        ({"engine": "echo"}, ("small", None)),
    ],
)
def test_what_the_operator_names_holds(choose, named, wanted):
    flags, _ = choose(**named)
    assert (flags["preset"], flags["model_name"]) == wanted


def test_a_machine_is_timed_once_and_two_cores_never(choose):
    assert "Timing" not in choose(cores=2)[1]
    assert [choose(ms=ms)[0]["preset"] for ms in (150, 900)] == ["large", "large"]
    assert choose(ms=900, cores=8)[0]["preset"] == "small"


@pytest.mark.models
def test_this_cpu_can_be_timed(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path)
    assert 10 < preset_choice._first_phrase_ms() < 100_000
