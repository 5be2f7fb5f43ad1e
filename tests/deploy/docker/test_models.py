"""The worker's own image, with real models. It has several GB, so CI leaves it out."""

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from tests.deploy.docker.project import Project
from tests.support.clients.wire import audio_of, text_of

pytestmark = pytest.mark.models


async def test_the_workers_image_answers_in_speech(tmp_path, wire):
    with Project(tmp_path, has_models=True) as project:
        project.settings |= {"STAYLINE_PRESET": "small", "HF_HUB_OFFLINE": 1}
        project.services["worker"]["volumes"] = [f"{HF_HUB_CACHE}:/models/hub:ro"]
        await project.build()
        await project.up()
        await wire.open(f"ws://127.0.0.1:{project.port}/v1/realtime")
        await wire.ask("What is the capital of France?")
        assert "Paris" in text_of(await wire.until("response.done"))
        assert len(audio_of(wire.events)) > 24_000
