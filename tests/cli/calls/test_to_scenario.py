import pytest

from stayline_cli.calls.to_scenario import scenario_of


def message(role, text):
    kind = "input_text" if role == "user" else "output_text"
    return {"id": role, "type": "message", "role": role, "content": [{"type": kind, "text": text}]}


@pytest.mark.parametrize(
    ("session", "reply"),
    [
        ({}, "One moment. It is Paris."),
        ({}, "It is Un instant. Paris."),
        ({"holding_phrase": {"text": "Hold on (please).", "after_ms": 2000}}, "Hold on (please). It is Paris."),
    ],
)
def test_a_check_does_not_expect_the_agent_to_be_slow_again(session, reply):
    record = {"session": session, "items": [message("user", "Capital?"), message("assistant", reply)]}
    assert scenario_of(record, {})["expect"] == [{"says": "It is Paris."}]
