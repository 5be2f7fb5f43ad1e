"""A streaming model's tool calls, and the exact words that are said beside it."""

import pytest

from stayline.domain import commands, events
from stayline.domain.config import Greeting, Phone, Tool
from stayline.domain.items import FunctionOutput
from stayline_worker.engine import Output, ToolCall, ToolOutput
from stayline_worker.session import needs
from tests.support.sounds import noise, silence
from tests.worker.session.driver import Driver, kinds, only
from tests.worker.session.input.test_stream import Native, says

BOOK = Tool(
    "book_table", None, {"type": "object", "properties": {"people": {"type": "integer"}}, "required": ["people"]}
)
FOR_FOUR = ToolCall("book_table", '{"people":4}', signature="first")
CAN = {"chunk_period_ms": 1000, "transcribes_stream": True, "speaks_verbatim": True, "calls_in_stream": True}


def calling(**settings):
    return Driver(engine=Native(None), streams=True, can=CAN, **{"tools": (BOOK,)} | settings)


def turn(driver, words):
    """Return the events of a spoken turn, and the units that the model was given of it."""
    said = driver.hear(noise(500)) + driver.hear(silence(1000))
    units = driver.feed()
    return said + driver.transcribe(words), units


def play(driver):
    """Have the voice say the exact words that are due, and the caller hear them. Return them."""
    words = driver.request.verbatim
    driver.say(words, 500)
    driver.finish()
    driver.wait(600)
    return words


def reading_back():
    driver = calling()
    turn(driver, "A table for four people.")
    says(driver, Output(calls=(FOR_FOUR,)))
    assert "4" in play(driver)
    return driver


def outputs_fed(driver):
    return [unit.tool_output for unit in driver.feed() if unit.tool_output]


def give_output(driver, said, text):
    driver.send(commands.CreateItem(FunctionOutput("", only(said, events.CallIssued).item.call_id, text)))


def test_a_call_made_before_the_callers_turn_has_its_words_waits_for_them():
    driver = calling()
    driver.hear(noise(500))
    assert kinds(says(driver, Output(calls=(FOR_FOUR,)))) == []
    assert "ResponseCreated" not in kinds(driver.hear(silence(1000)))
    assert "CallIssued" not in kinds(driver.transcribe("A table for four people."))
    assert "4" in driver.request.verbatim


def test_a_call_is_read_back_even_if_no_speech_was_detected():
    driver = calling()
    assert "CallIssued" not in kinds(says(driver, Output(calls=(FOR_FOUR,))))
    assert "4" in driver.request.verbatim


def test_the_model_finishes_its_words_before_the_read_back():
    driver = calling()
    says(driver, Output("One moment.", noise(300)), Output(calls=(FOR_FOUR,)))
    assert driver.due is None
    says(driver, Output(end_of_turn=True))
    assert "4" in driver.request.verbatim


def test_the_read_back_also_follows_a_response_that_a_client_has_asked_for():
    driver = calling()
    driver.respond()
    driver.feed()
    assert "CallIssued" not in kinds(says(driver, Output(calls=(FOR_FOUR,))))
    assert "4" in driver.request.verbatim


def test_the_model_neither_hears_the_answer_nor_is_heard_and_gets_the_output_once():
    driver = reading_back()
    assert says(driver, Output("It is booked.", noise(300), turn_id=0)) == []
    said, units = turn(driver, "Yes.")
    assert {sample for unit in units for sample in unit.audio} == {0}
    assert (only(said, events.CallIssued).item.arguments, outputs_fed(driver)) == (FOR_FOUR.arguments, [])
    assert says(driver, Output(" The rest of that turn.", noise(300), turn_id=0)) == []
    give_output(driver, said, "booked")
    assert (outputs_fed(driver), outputs_fed(driver)) == ([ToolOutput("first", "booked")], [])
    assert "OutputStarted" in kinds(says(driver, Output("Done.", noise(300), turn_id=1)))


def test_the_model_is_told_of_a_correction():
    driver = reading_back()
    turn(driver, "No, five people.")
    assert "5" in play(driver)
    give_output(driver, turn(driver, "Yes.")[0], "booked")
    assert outputs_fed(driver) == [ToolOutput("first", '(The caller corrected the arguments to {"people":5}.) booked')]


def test_a_cancelled_call_is_not_done_and_the_model_learns_that_once_we_have_spoken():
    driver = reading_back()
    assert "CallIssued" not in kinds(turn(driver, "Never mind, cancel that.")[0])
    assert outputs_fed(driver) == []
    play(driver)
    assert [output.text.partition(":")[0] for output in outputs_fed(driver)] == ["Not done"]


def test_an_answer_on_another_subject_is_the_models_to_answer():
    driver = reading_back()
    response_id = only(turn(driver, "What time do you close tonight?")[0], events.ResponseCreated).response_id
    (output,) = outputs_fed(driver)
    assert (driver.due, output.text.endswith('"What time do you close tonight?"')) == (None, True)
    assert only(says(driver, Output("At ten.", noise(300))), events.OutputStarted).response_id == response_id


def test_a_second_call_during_a_read_back_is_not_made():
    driver = reading_back()
    says(driver, Output(calls=(ToolCall("book_table", '{"people":9}', signature="second"),)))
    assert only(turn(driver, "Yes.")[0], events.CallIssued).item.arguments == FOR_FOUR.arguments
    assert [(output.signature, output.text[:8]) for output in outputs_fed(driver)] == [("second", "Not done")]


def test_a_call_is_taken_from_a_unit_that_was_withdrawn():
    driver = calling()
    driver.hear(silence(100))
    need = driver.need(needs.FeedUnit)
    driver.session.input_for(need)
    driver.send(commands.ClearAudio())
    driver.session.receive_result(need, (2400, needs.StreamResult([Output(calls=(FOR_FOUR,))], None)))
    assert "4" in driver.request.verbatim


def test_on_the_phone_the_model_is_offered_the_hang_up_and_says_its_own_goodbye():
    driver = calling(tools=(), phone=Phone(may_hang_up=True))
    driver.send(commands.Presence(attached=True, gateway="one"))
    _, units = turn(driver, "That is all, thank you. Goodbye.")
    (hang_up,) = units[0].config.tools
    says(driver, Output(calls=(ToolCall(hang_up.name, "{}", signature="bye"),)))
    assert ["Say goodbye" in output.text for output in outputs_fed(driver)] == [True]
    assert (driver.due, driver.state.closed) == (None, False)
    says(driver, Output("Goodbye.", noise(300)), Output(end_of_turn=True))
    for _ in range(5):
        driver.keep_quiet(1000)
    assert driver.state.closed


@pytest.mark.parametrize("asked", ["greeting", "say"])
def test_exact_words_are_said_whole_while_the_model_is_muted(asked):
    driver = calling(greeting=Greeting("This call is recorded.") if asked == "greeting" else None)
    driver.send(commands.CreateResponse(verbatim="This call is recorded.")) if asked == "say" else driver.wait(400)
    driver.send()
    assert says(driver, Output("Hello!", noise(300))) == []
    assert (play(driver), driver.history) == ("This call is recorded.", ["This call is recorded."])
