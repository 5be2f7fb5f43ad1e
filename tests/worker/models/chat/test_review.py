"""Which tool calls reach a client, and what a model is told of the time."""

import orjson
import pytest

from stayline.domain.config import Clock, Tool
from stayline_worker.engine import EngineError, Message, ToolCall
from stayline_worker.models.chat import schemas
from tests.support.backend import calls, failure, says
from tests.worker.models.chat.talking import answer, chat_for, reply, request, text_of

TEXT = {"type": "string"}
FIELDS = {"name": TEXT, "date": TEXT, "time": TEXT, "size": {"type": "integer"}, "phone": TEXT}
OPTIONAL = {"email": TEXT, "note": TEXT, "room": {"enum": ["in", "out"]}, "table": TEXT | {"x-may-infer": True}}
BOOK = Tool("book", None, {"type": "object", "properties": FIELDS | OPTIONAL, "required": list(FIELDS)})
SAID = "I'm Ann Lee. A table for two on Friday at half past seven, please. Call 415 555 0132."
RIGHT = {"name": "Ann Lee", "date": "2026-03-13", "time": "19:30", "size": 2, "phone": "+14155550132"}


def asked(*later, **settings):
    return request(
        [Message("user", SAID), *later], **{"tools": (BOOK,), "clock": Clock(now="2026-03-10T10:00")} | settings
    )


def made(said):
    return [orjson.loads(part.arguments) for part in said if isinstance(part, ToolCall)]


@pytest.mark.parametrize("more", [{}, {"note": "By the window", "room": "out", "table": "T9"}])
async def test_values_that_were_said_pass_in_any_spelling(backend, more):
    assert made(await reply(backend, calls(book=RIGHT | more), asked=asked())) == [RIGHT | more]


@pytest.mark.parametrize(
    "wrong", [{"name": "John Doe"}, {"name": "Ann Smith"}, {"name": ""}, {"phone": "123-456-7890"}, {"size": 6}]
)
async def test_for_one_that_nobody_said_the_caller_is_asked(backend, wrong):
    said = await reply(backend, calls(book=RIGHT | wrong), says("Say", " that again?", " Booked!"), asked=asked())
    assert (made(said), text_of(said)) == ([], "Say that again?")
    assert f"has not given the {min(wrong)}" in backend.requests[1]["messages"][-1]["content"]
    assert "tools" not in backend.requests[1]


async def test_even_by_a_model_that_would_say_that_all_is_done(backend):
    said = await reply(backend, calls(book=RIGHT | {"phone": "555"}), says("All booked."), asked=asked())
    assert text_of(said) == "Could you tell me the phone?"


@pytest.mark.parametrize("wrong", [{"date": "2026-03-14"}, {"time": "18:30"}, {"room": "roof", "size": [2]}])
async def test_a_miscounted_day_or_a_breach_of_the_schema_is_the_models_to_mend(backend, wrong):
    assert made(await reply(backend, calls(book=RIGHT | wrong), calls(book=RIGHT), asked=asked())) == [RIGHT]


async def test_a_call_that_never_fits_fails_the_response(backend):
    backend.default = calls(book=RIGHT | {"size": [2]})
    with pytest.raises(EngineError, match="size"):
        await reply(backend, asked=asked())


async def test_a_made_up_option_is_left_out_and_a_number_in_quotes_is_mended(backend):
    written = RIGHT | {"email": "ann@example.com", "size": "2"}
    assert made(await reply(backend, calls(book=written), asked=asked())) == [RIGHT]


@pytest.mark.parametrize(("response", "passes"), [("Yes, please.", True), ("No.", False)])
async def test_the_assistants_own_offer_counts_once_the_caller_agrees(backend, response, passes):
    later, offered = (Message("assistant", "Would a table for 6 do?"), Message("user", response)), RIGHT | {"size": 6}
    assert made(await reply(backend, calls(book=offered), asked=asked(*later))) == [offered] * passes


@pytest.mark.parametrize("settings", [{"check_arguments": False}, {"tool_choice": "required"}])
async def test_the_application_can_do_without_the_check(backend, settings):
    written = RIGHT | {"name": "John Doe"}
    assert made(await reply(backend, calls(book=written), asked=asked(**settings))) == [written]


async def test_what_has_just_been_done_is_not_done_again(backend):
    call = ToolCall("book", orjson.dumps(RIGHT).decode(), "1")
    later = (Message("assistant", "", calls=(call,)), Message("tool", "Booked.", call_id="1"))
    said = await reply(backend, calls(book=RIGHT), says("It is booked."), asked=asked(*later))
    assert (made(said), text_of(said)) == ([], "It is booked.")


async def test_the_model_is_told_the_date_and_what_the_callers_days_come_to(backend):
    await reply(backend, asked=asked(clock=Clock("Asia/Tokyo", "2026-03-10T20:00Z")))
    system, user = (message["content"] for message in backend.requests[0]["messages"])
    assert system == "Today is Wednesday, March 11, 2026 (2026-03-11). The call began at 05:00."
    assert "Friday = 2026-03-13" in user


async def test_a_server_without_tools_gets_them_in_the_prompt(backend):
    tagged = f'<tool_call>{{"name": "book", "arguments": {orjson.dumps(RIGHT).decode()}}}</tool_call>'
    backend.replies.append(failure(400, "gemma does not support tools"))
    backend.default, chat = says("Right. ", tagged[:5], tagged[5:]), await chat_for(backend)
    for _ in range(2):
        said = await answer(chat, asked())
        assert (made(said), text_of(said)) == ([RIGHT], "Right.")
    assert ["tools" in body for body in backend.requests] == [True, False, False]
    assert '"name": "book"' in backend.requests[1]["messages"][0]["content"]


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"pattern": "^(a|a)+$"}}},
        {
            "$ref": "#/$defs/0",
            "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}},
        },
        {"type": 5},
    ],
    ids=["pattern", "references", "malformed"],
)
def test_a_schema_that_would_take_years_or_is_none_finds_nothing_wrong(schema):
    assert schemas.faults({"a": "a" * 60 + "!"}, schema) == []
