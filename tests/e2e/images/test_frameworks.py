"""Unmodified clients: the cameras of Pipecat and LiveKit, which send each frame as a message, and OpenAI's SDK."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clients.photos import plain
from tests.support.processes import ROOT, client_python


@pytest.mark.parametrize("client", ["pipecat", "livekit"])
def test_the_model_is_shown_the_last_frame_alone(stack, client):
    command = [client_python(client), Path(__file__).with_name(f"camera_with_{client}.py"), stack.url]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert ran.stdout == "I see blue 320x240.\n", ran.stderr
    assert "ERROR" not in ran.stderr


def test_the_example_asks_about_a_picture(stack, tmp_path):
    (tmp_path / "photo.png").write_bytes(plain("green", kind="PNG"))
    command = [sys.executable, ROOT / "examples/ask_about_a_picture.py", tmp_path / "photo.png", "What is this?"]
    variables = os.environ | {"STAYLINE_URL": stack.url.removesuffix("/v1/realtime")}
    assert subprocess.check_output(command, env=variables, text=True, timeout=120) == "I see green 64x48.\n"
