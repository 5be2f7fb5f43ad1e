"""`tool_result_timeout_s`."""

from stayline.domain import commands, events
from stayline.domain.config import ConfigPatch, Tool
from stayline.domain.items import FunctionOutput
from stayline_worker.engine import ToolCall
from tests.worker.session.driver import Driver, kinds, only


def awaiting_output():
    driver = Driver(tools=(Tool("look_up", confirm="never"),), tool_result_timeout_s=2, has_stock_holding_phrase=False)
    driver.type("Look it up.")
    driver.respond()
    call_id = only(driver.finish(calls=[ToolCall("look_up", "{}")]), events.CallIssued).item.call_id
    return driver, commands.CreateItem(FunctionOutput("", call_id, "found"))


def test_an_output_in_time_ends_the_wait():
    driver, output = awaiting_output()
    assert (driver.session.deadline_ms(), driver.keep_quiet(1999)) == (2000, [])
    driver.send(output)
    assert driver.keep_quiet(5000) == []


def test_a_late_output_is_refused_and_the_model_is_told_that_there_is_none():
    driver, output = awaiting_output()
    assert only(driver.keep_quiet(2000), events.Error).problem.code == "tool_result_timeout"
    assert only(driver.send(output), events.Error).problem.code == "invalid_tool_call_id"
    driver.respond()
    assert "no result in time" in driver.request.messages[-1].text


def test_an_output_that_an_outage_has_held_up_is_taken():
    driver, output = awaiting_output()
    driver.wait(10_000)
    assert kinds(driver.send(output)) == ["ItemAdded"]


def test_it_cannot_change_but_may_be_sent_again():
    driver, _ = awaiting_output()
    assert kinds(driver.send(commands.UpdateSession(ConfigPatch(tool_result_timeout_s=2.0)))) == ["SessionUpdated"]
    refused = only(driver.send(commands.UpdateSession(ConfigPatch(tool_result_timeout_s=None))), events.Error)
    assert refused.problem.code == "tool_result_timeout_update_unsupported"
