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


def test_a_message_of_images_alone_is_no_line_and_hides_no_interruption():
    image = {"type": "input_image", "image_id": "ab", "source": "upload"}
    picture, asked = message("user", "") | {"content": [image]}, message("user", "And this?")
    asked["content"].insert(0, image)
    reply = message("assistant", "It is a cat.") | {"interrupted": True, "duration_ms": 500}
    scenario = scenario_of({"session": {}, "items": [picture, reply, picture, asked]}, {})
    assert scenario["caller"] == [{"type": "And this?", "interrupt": 0.5}]
    assert "greeting" not in scenario
