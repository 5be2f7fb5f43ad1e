"""`noise_reduction` is read in each spelling, and shown again."""

import pytest
from msgspec import UNSET

from stayline.agents.reader import read_agent_file
from stayline.dialects.duplex import settings as duplex
from stayline.dialects.live import settings as live
from stayline.dialects.realtime import decode as realtime
from stayline.dialects.realtime.beta import BetaEncoder
from stayline.dialects.realtime.encode import RealtimeEncoder
from stayline.domain.config import Config
from stayline.domain.errors import Refusal, StartupError

SPELLINGS = {
    "GA": lambda value: {"audio": {"input": {"noise_reduction": value}}},
    "beta": lambda value: {"input_audio_noise_reduction": value},
    "short": lambda value: {"noise_reduction": value},
}
READERS = {
    "realtime": lambda session: realtime._read_settings(session, "session"),
    "duplex": lambda session: duplex.read_settings(session, "session"),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
class TestReading:
    @pytest.mark.parametrize(("given", "setting"), [({"type": "far_field"}, "far_field"), (None, None), ({}, None)])
    def test_it_is_set_and_turned_off(self, read, spell, given, setting):
        assert read(spell(given))["noise_reduction"] == setting

    def test_an_unknown_type_is_refused_by_name(self, read, spell):
        with pytest.raises(Refusal) as refused:
            read(spell({"type": "studio"}))
        assert refused.value.problem.param.endswith("noise_reduction.type")


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_an_update_without_it_leaves_it(read):
    assert "noise_reduction" not in read({"audio": {"input": {"turn_detection": None}}})


@pytest.mark.parametrize(("given", "setting"), [({"noise_reduction": "near_field"}, "near_field"), ({}, UNSET)])
def test_a_live_session_takes_it(given, setting):
    assert live.read_session({"model": "any", **given}, transport="webrtc").noise_reduction == setting


def test_it_is_shown_again():
    config, shown = Config("model", noise_reduction="far_field"), {"type": "far_field"}
    assert RealtimeEncoder("sess").session(config, 0)["audio"]["input"]["noise_reduction"] == shown
    assert BetaEncoder("sess").session(config, 0)["input_audio_noise_reduction"] == shown


@pytest.mark.parametrize(
    "line", ["noise_reduction: near_field", "audio: {input: {noise_reduction: {type: near_field}}}"]
)
def test_an_agents_file_has_it(tmp_path, line):
    (path := tmp_path / "desk.yaml").write_text(f"instructions: Help.\n{line}\n")
    assert read_agent_file(path).definition.settings.noise_reduction == "near_field"


def test_a_slip_in_an_agents_file_is_refused(tmp_path):
    (path := tmp_path / "desk.yaml").write_text("instructions: Help.\nnoise_reduction: near_feild\n")
    with pytest.raises(StartupError, match="near_f"):
        read_agent_file(path)
