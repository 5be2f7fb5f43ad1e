"""The keys of an agent's file for outbound calls and warm transfers."""

import pytest

from stayline.agents.reader import read_agent_file
from stayline.agents.variables import filled_phone
from stayline.domain.config import Transfer
from stayline.domain.errors import StartupError

AGENT = """\
instructions: You work at {{branch}}.
outbound_greeting: Is that {{patient}}?
voicemail: Please call {{branch}}, {{patient}}.
transfers:
  desk: {to: "+1 202 555 0111", briefing: "This is {{branch}}.", press_to_accept: yes, ring_timeout_s: 40}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "refills.yaml").write_text(text)
        return read_agent_file(path).definition

    return read


def test_the_words_get_their_variables(read):
    phone = filled_phone(read(AGENT).phone, {"branch": "Elm Street", "patient": "{{branch}}"}, is_outbound=True)
    assert (phone.outbound_greeting, phone.voicemail) == ("Is that {{branch}}?", "Please call Elm Street, {{branch}}.")
    assert phone.transfers == (Transfer("desk", "tel:+12025550111", "", True, "This is Elm Street.", True, 40),)


def test_only_an_outbound_call_needs_the_variables_of_its_words(read):
    definition = read(AGENT)
    assert list(definition.variables_for()) == ["branch"]
    assert list(definition.variables_for(is_outbound=True)) == ["branch", "patient"]
    assert filled_phone(definition.phone, {"branch": "Elm Street"}, is_outbound=False).voicemail is False


@pytest.mark.parametrize(("written", "voicemail"), [("", True), ("voicemail: false", False), ("voicemail: no", False)])
def test_a_voicemail_gets_stock_words_unless_it_is_to_get_none(read, written, voicemail):
    assert read(f"instructions: Be brief.\n{written}").phone.voicemail is voicemail


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("warm: false, briefing: Hello.", "only for a warm transfer"),
        ("ring_timeout_s: 500", "120"),
        ("worm: true", "warm"),
    ],
)
def test_a_mistake_in_a_target_is_named(read, target, cause):
    with pytest.raises(StartupError, match=f"refills.yaml:2: .*{cause}"):
        read(f"transfers:\n  desk: {{to: '+12025550111', {target}}}")
