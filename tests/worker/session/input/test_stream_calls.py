"""A streaming model's tool calls, and the exact words that are said beside it."""

import random

import pytest

from stayline.domain import commands, events
from stayline.domain.agents import Agent, HttpEndpoint, ToolRules
from stayline.domain.config import Greeting, HoldingPhrase, Phone, Tool
from stayline.domain.items import FunctionOutput
from stayline.domain.served_tools import ToolResult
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


def test_an_http_tools_output_reaches_the_model_whose_answer_ends_the_holding_phrase():
    agent = Agent("hours", 1, {"get_hours": ToolRules(HttpEndpoint("http://backend.test/tools"))})
    driver = calling(tools=(Tool("get_hours", confirm="never"),), agent=agent, holding_phrase=HoldingPhrase("Wait.", 0))
    says(driver, Output(calls=(ToolCall("get_hours", "{}", signature="first"),)))
    driver.session.begin_tool_call()
    driver.wait(10)
    assert (driver.request.verbatim, outputs_fed(driver)) == ("Wait.", [])
    driver.session.receive_result(driver.need(needs.RunTool), ToolResult("Until ten.", failed=False))
    assert outputs_fed(driver) == [ToolOutput("first", "Until ten.")]
    assert "Interrupted" not in kinds(says(driver, Output("Until ten.", noise(300)), Output(end_of_turn=True)))
    assert "ResponseCreated" not in kinds(driver.keep_quiet(1000))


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


@pytest.mark.parametrize("seed", range(12))
def test_in_any_order_a_call_is_made_only_on_a_yes_to_its_read_back_and_the_model_is_told_of_each_once(seed):
    chance, driver = random.Random(seed), calling()
    written, told, heard, unanswered = [], [], [], []

    def call():
        written.append(str(len(written)))
        return says(driver, Output(calls=(ToolCall("book_table", '{"people":4}', signature=written[-1]),)))

    def transcribe(words=None):
        if not driver.need(needs.TranscribeTurn):
            return []
        heard.append(
            words or chance.choice(["Yes.", "Yes.", "No.", "No, five people.", "Cancel that.", "Are you open?"])
        )
        return driver.transcribe(heard[-1])

    def voice():
        if not driver.due:
            return []
        heard.append(driver.request.verbatim)
        assert heard[-1], "the engine is asked for nothing but exact words"
        return driver.say(heard[-1], 200) + driver.finish()

    def feed():
        told.extend(output.signature for output in outputs_fed(driver))
        return driver.send()

    def answer_call():
        return driver.send(commands.CreateItem(FunctionOutput("", unanswered.pop(), "booked"))) if unanswered else []

    def act(step):
        for issued in (event for event in step() if isinstance(event, events.CallIssued)):
            before_yes = heard[: len(heard) - heard[::-1].index("Yes.")]
            assert any(issued.item.arguments[-2] in words for words in before_yes)
            unanswered.append(issued.item.call_id)
            heard.clear()

    def speak():
        return driver.hear(noise(300)) + driver.hear(silence(1000))

    steps = [*[speak, transcribe, voice, feed] * 3, answer_call, lambda: driver.hear(noise(300))]
    steps += [lambda: driver.keep_quiet(chance.choice([300, 9000])), lambda: says(driver, Output(end_of_turn=True))] * 2
    steps += [lambda: says(driver, Output("Well.", noise(100))), lambda: driver.send(commands.CancelResponse())]
    steps += [lambda: driver.send(commands.CreateResponse()), lambda: call() if len(written) < 12 else []]
    for _ in range(200):
        act(chance.choice(steps))
    for _ in range(40):
        act(speak)
        while driver.need(needs.TranscribeTurn):
            act(lambda: transcribe("Cancel that."))
        for step in (lambda: says(driver, Output(end_of_turn=True)), voice, answer_call, feed):
            act(step)
    assert sorted(told) == sorted(written)
