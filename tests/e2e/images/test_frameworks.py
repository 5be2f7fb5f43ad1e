"""The cameras of unmodified Pipecat and LiveKit, which send each frame as a message."""

import subprocess
from pathlib import Path

import pytest

from tests.support.processes import client_python


@pytest.mark.parametrize("client", ["pipecat", "livekit"])
def test_the_model_is_shown_the_last_frame_alone(stack, client):
    command = [client_python(client), Path(__file__).with_name(f"camera_with_{client}.py"), stack.url]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert ran.stdout == "I see blue 320x240.\n", ran.stderr
    assert "ERROR" not in ran.stderr
