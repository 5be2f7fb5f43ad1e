"""The guide "Build a booking line", what the voice really says, and one Stayline as another's models."""

import re
import shlex
import subprocess

import pytest

from stayline_worker.engine import Config, EngineOptions, Hints
from stayline_worker.engines.hearing import HearingEngine
from stayline_worker.models.speech.remote import SpeechServers
from tests.e2e.real_models.words import word_error, words
from tests.support.processes import ROOT, environment, stayline

pytestmark = pytest.mark.models


def test_the_guide_ends_in_scenarios_that_pass(stack, tmp_path):
    guide = (ROOT / "docs/booking-line.md").read_text()
    for name, text in re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", guide):
        (tmp_path / name).write_text(text)
    commands = re.findall(r"(?m)^\$ stayline (test .*)", guide)
    assert len(commands) == 2
    for command in commands:
        whole, env = stayline(*shlex.split(command)), environment(STAYLINE_URL=stack.url)
        run = subprocess.run(whole, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300, check=False)
        assert run.returncode == 0, run.stdout + run.stderr


async def test_one_stayline_is_the_voice_and_the_ears_of_another(stack):
    url = stack.gateways[0].http
    voice, ears = (
        SpeechServers(EngineOptions(tts_url=url)),
        HearingEngine(EngineOptions(asr_url=url, turn_model="none")),
    )
    await voice.start()
    await ears.start()
    said = "The farmer walked down to the river before the sun went down."
    assert word_error(said, await ears.transcribe(await voice.speak(said, Config(""), 0), "en")) <= 0.1


async def test_a_keyword_decides_between_two_spellings(cascade, say):
    speech = say("My name is Katherine Brown.")
    for name in ("Kathryn Browne", "Catherine Brown"):
        assert words(await cascade.transcribe(speech, "en", Hints(keywords=(name,))))[-2:] == words(name)
