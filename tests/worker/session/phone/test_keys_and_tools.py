"""What a session does for a phone call: its keys, and the tools that end it."""

from stayline.domain import commands, events
from stayline.domain.config import Phone, Tool, Transfer
from stayline.domain.limits import MAX_KEYS
from stayline_worker.engine import ToolCall
from tests.support.sounds import silence
from tests.worker.session.driver import Driver, kinds, only

PHONE = Phone(hears_keys=True, may_hang_up=True, transfers=(Transfer("desk", "tel:1", ""),))


def press(driver, keys):
    return driver.send(*(commands.PressKey(key, 0) for key in keys))


def test_keys_in_a_row_are_one_message_which_is_answered():
    driver = Driver(phone=PHONE)
    assert kinds(press(driver, "41")) == ["KeyPressed"] * 2
    driver.hear(silence(1900))
    press(driver, "5")
    assert driver.hear(silence(1900)) == []
    assert kinds(driver.hear(silence(100))) == ["ItemAdded", "ResponseCreated"]
    assert driver.history == ["(Pressed on the keypad: 415)"]


def test_the_pause_also_ends_without_audio_but_an_outage_is_none():
    driver = Driver(phone=PHONE)
    press(driver, "4")
    driver.wait(5000)
    driver.session.receive_stall()
    assert driver.keep_quiet(1900) == []
    assert "ItemAdded" in kinds(driver.keep_quiet(100))


def test_a_key_interrupts_and_a_stuck_one_makes_messages_of_a_bounded_size():
    driver = Driver(phone=PHONE)
    driver.respond()
    driver.say("Press one.")
    assert only(press(driver, "1"), events.ResponseDone).status == "cancelled"
    press(driver, "1" * MAX_KEYS)
    assert (driver.history[-1], driver.state.keys) == (f"(Pressed on the keypad: {'1' * MAX_KEYS})", "1")


def test_a_model_that_hangs_up_without_a_word_is_asked_for_one_and_has_no_tools_for_it():
    driver = Driver(phone=PHONE)
    driver.respond()
    assert "ResponseCreated" in kinds(driver.finish(calls=[ToolCall("phone__hang_up", "{}")]))
    assert driver.request.config.tool_choice == "none"
    driver.say("Goodbye.")
    driver.finish()
    driver.wait(5000)  # No stream has come, so nothing has been played.
    assert not driver.state.closed
    driver.wait(30_000)
    assert only(driver.send(), events.SessionClosed).end_reason == "agent_hung_up"


def test_a_function_of_the_same_name_is_the_applications():
    driver = Driver(phone=PHONE, tools=(Tool("phone__hang_up", "", {}),))
    driver.respond()
    assert [tool.name for tool in driver.request.config.tools] == ["phone__hang_up", "phone__transfer"]
    assert "CallIssued" in kinds(driver.finish(calls=[ToolCall("phone__hang_up", "{}")]))
    assert not driver.state.hangup_by_ms


def test_a_call_that_is_not_by_phone_has_no_such_tools():
    driver = Driver()
    driver.respond()
    driver.finish(calls=[ToolCall("phone__hang_up", "{}")])
    assert not driver.state.hangup_by_ms
