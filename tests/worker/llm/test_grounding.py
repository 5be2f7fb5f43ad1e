"""What a small local model is allowed to write, and what becomes of what it makes up."""

from datetime import date

import orjson
import pytest

from stayline.domain.config import Config, Tool
from stayline_worker.engine import Message, Request, ToolCall
from stayline_worker.llm.local.grounding.check import Grounding

TEXT, TUESDAY = {"type": "string"}, date(2026, 3, 10)
PIZZA = {
    "pizza": {"enum": ["margherita", "pepperoni", "double pepperoni"]},
    "size": {"enum": ["small", "medium", "twelve inch"]},
    "crust": {"enum": ["thin crust", "medium crust"]},
    "email": TEXT,
    "tip": {"type": "number"},
    "contactless": {"type": "boolean"},
}
TABLE = {"name": TEXT, "people": {"type": "integer"}, "phone": TEXT, "date": TEXT | {"format": "date"}, "note": TEXT}
ORDER = Tool("order_pizza", None, {"properties": PIZZA, "required": ["pizza"]})
BOOK = Tool("book_table", None, {"properties": TABLE, "required": ["name", "people"]})


def grounding(*turns, pending=None):
    """The turns are the assistant's and the caller's by turns, and end with the caller's."""
    messages = [Message(("user", "assistant")[index % 2], text) for index, text in enumerate(reversed(turns))][::-1]
    config = Config("m", instructions="You answer for the Blue Door restaurant, in one sentence.", tools=(ORDER, BOOK))
    return Grounding(Request(config, messages, pending_call=pending), TUESDAY)


def allowed(tool, *turns, **fields):
    schema = grounding(*turns, **fields).narrowing.narrowed({"name": tool.name, "parameters": tool.parameters})[
        "parameters"
    ]
    return {name: own.get("enum") for name, own in schema["properties"].items() if name not in ("email", "note")}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("A margarita, please.", {"pizza": ["margherita"]}),
        ("A double pepperoni with a medium crust.", {"pizza": ["double pepperoni"], "crust": ["medium crust"]}),
        ("A medium thin pepperoni.", {"pizza": ["pepperoni"], "size": ["medium"], "crust": ["thin crust"]}),
        ("A pepperoni, not small, and contactless.", {"pizza": ["pepperoni"], "contactless": None}),
        ("A 12-inch pepperoni.", {"pizza": ["pepperoni"], "size": ["twelve inch"], "tip": None}),
    ],
)
def test_only_options_that_were_named_are_offered(words, expected):
    assert allowed(ORDER, words) == expected


def test_a_correction_changes_only_what_it_names():
    pending = ToolCall(ORDER.name, '{"pizza": "pepperoni", "size": "small", "crust": "thin crust"}')
    turns = ("A small thin pepperoni.", "Is that right?")
    assert allowed(ORDER, *turns, "No, medium.", pending=pending) == {
        "pizza": ["pepperoni"],
        "size": ["medium"],
        "crust": ["thin crust"],
    }
    assert "crust" not in allowed(ORDER, *turns, "No thin crust.", pending=pending)
    assert grounding(*turns, "Make it medium.", pending=pending).narrowing.due_tools() == [ORDER.name]
    assert grounding(*turns, "How big is the medium?", pending=pending).narrowing.due_tools() == []


@pytest.mark.parametrize(
    ("turns", "name", "expected"),
    [
        (["A table for four people, please. My name is Helen Carter."], "name", ["Helen Carter"]),
        (["Your name?", "It's Ann Reed, R-E-I-D."], "name", ["Ann Reid"]),
        (["Please spell your name.", "MYERS."], "name", ["Myers"]),
        (["I fly from JFK."], "name", None),
        (["Call 415 555 0132, 4 people."], "phone", ["415-555-0132"]),
        (["On Monday, please."], "date", ["2026-03-16"]),
        (["What did I spend on Monday?"], "date", ["2026-03-09"]),
        (["Next Friday."], "date", None),
    ],
)
def test_a_value_that_can_be_told_from_the_words_is_the_only_one(turns, name, expected):
    assert allowed(BOOK, *turns)[name] == expected


def checked(arguments, *turns):
    call = grounding(*turns).checked(ToolCall(BOOK.name, orjson.dumps(arguments).decode()))
    return getattr(call, "missing", None) or orjson.loads(call.arguments)


@pytest.mark.parametrize(
    ("arguments", "words", "missing"),
    [
        ({"name": "Blue Door", "people": 4}, "A table for four at the Blue Door.", ("name",)),
        ({"name": "John Doe", "people": 1}, "I would like to book a table.", ("name", "people")),
        ({"name": "the caller", "people": 2}, "The caller wants a table for 2.", ("name",)),
        ({"name": "", "people": 2}, "For two.", ("name",)),
    ],
)
def test_what_was_made_up_has_to_be_asked_for(arguments, words, missing):
    assert checked(arguments, "Blue Door, how can I help?", words) == missing


def test_optional_text_that_nobody_said_is_left_out_and_the_rest_is_as_written():
    right = {"name": "Nunez", "people": 2, "note": "by the window"}
    assert checked(right | {"phone": "123-456-7890"}, "For a couple by the window, under Núñez.") == right


def test_a_number_that_was_worked_out_is_never_just_left_out():
    call = ToolCall(ORDER.name, '{"pizza": "pepperoni", "tip": 4}')
    assert grounding("A pepperoni, and tip half of 8 dollars.").checked(call).missing == ("tip",)


@pytest.mark.parametrize("code", ["unknown", "not_arrived", "order", "12345"])
def test_an_identifier_is_never_words_about_it(code):
    status = Tool("order_status", None, {"properties": {"order_number": TEXT}, "required": ["order_number"]})
    request = Request(Config("m", tools=(status,)), [Message("user", "My order has not arrived.")])
    call = ToolCall(status.name, orjson.dumps({"order_number": code}).decode())
    assert Grounding(request, TUESDAY).checked(call).missing == ("order_number",)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("March fourth, fifty-eight.", ["1958-03-04"]), ("The 4th of March 2004", ["2004-03-04"]), ("March 4th.", None)],
)
def test_a_date_of_birth_needs_its_year(words, expected):
    refill = Tool("refill", None, {"properties": {"date_of_birth": TEXT}, "required": ["date_of_birth"]})
    own = Grounding(Request(Config("m", tools=(refill,)), [Message("user", words)]), TUESDAY)
    schema = own.narrowing.narrowed({"name": refill.name, "parameters": refill.parameters})["parameters"]
    assert schema["properties"]["date_of_birth"].get("enum") == expected
    assert own.checked(ToolCall(refill.name, '{"date_of_birth": "1985-03-04"}')).missing == ("date_of_birth",)


@pytest.mark.parametrize(("words", "is_unasked"), [("Thanks, goodbye.", True), ("The same again, please.", False)])
def test_what_has_been_done_is_done_again_only_on_request(words, is_unasked):
    call = ToolCall(ORDER.name, '{"pizza": "pepperoni"}', "1")
    messages = [
        Message("user", "A pepperoni."),
        Message("assistant", "", calls=(call,)),
        Message("tool", "ok", call_id="1"),
    ]
    request = Request(Config("m", tools=(ORDER,)), [*messages, Message("assistant", "Done."), Message("user", words)])
    assert Grounding(request, TUESDAY).is_unasked(call) == is_unasked


def test_a_value_that_has_been_asked_for_twice_is_let_through():
    turns = ("I'm Ann.", "How many people?", "My wife and I.", "How many people?", "The wife and me.")
    assert checked({"name": "Ann", "people": 2}, *turns) == {"name": "Ann", "people": 2}


@pytest.mark.parametrize(
    ("words", "written", "expected"),
    [
        ("Bitte mit Hustenlöser.", "Hustenläser", "Hustenlöser"),
        ("It is for a crème brûlée party.", "creme brulee party", "crème brûlée party"),
        ("A pâte and a pate.", "pate", "pate"),
        ("A dish with más sauce, and tête.", "dish with tote", "dish with tote"),
    ],
)
def test_a_copied_word_keeps_the_accents_that_the_caller_gave_it(words, written, expected):
    arguments = {"name": "Ann Reid", "people": 2}
    call = ToolCall(BOOK.name, orjson.dumps(arguments | {"note": written}).decode())
    checked = grounding(f"A table for 2, my name is Ann Reid. {words}").checked(call)
    assert orjson.loads(checked.arguments) == arguments | {"note": expected}


@pytest.mark.parametrize(("name", "missing"), [("order_refill", ("drug",)), ("get_price", None)])
def test_a_typed_call_changes_nothing_with_words_that_the_caller_did_not_type(name, missing):
    tool = Tool(name, None, {"properties": {"drug": TEXT}, "required": ["drug"]})
    words = "Pour ma lévothyroxine, s'il vous plaît."
    request = Request(Config("m", tools=(tool,)), [Message("user", words, typed=words)])
    call = Grounding(request, TUESDAY, "fr").checked(ToolCall(name, '{"drug": "thyroxine"}'))
    assert getattr(call, "missing", None) == missing


REFILL = Tool("order_refill", None, {"properties": {"drug": TEXT, "branch": TEXT, "note": TEXT}, "required": ["drug"]})


def typed(*turns):
    messages = [
        Message("assistant", text) if at % 2 else Message("user", text, typed=text) for at, text in enumerate(turns)
    ]
    return Grounding(Request(Config("m", tools=(REFILL,)), messages), TUESDAY)


@pytest.mark.parametrize(
    ("words", "arguments", "missing"),
    [
        ("Refill my hydroxyzine.", {"drug": "hydralazine"}, ("drug",)),
        ("Refill my insulin.", {"drug": "insulin glargine"}, ("drug",)),
        ("Necesito ácido acetilsalicílico.", {"drug": "acetic acid sulfate"}, ("drug",)),
        ("Refill my insulin at Mill Road.", {"drug": "insulin", "branch": "Mill Street"}, ("branch",)),
        ("Refill my nicotine patches.", {"drug": "Nicotine patch"}, None),
        ("Refill my insulin, I am running out.", {"drug": "insulin", "note": "running low"}, None),
    ],
)
def test_a_typed_text_that_the_model_has_reworded_is_asked_for(words, arguments, missing):
    call = typed(words).checked(ToolCall(REFILL.name, orjson.dumps(arguments).decode()))
    assert getattr(call, "missing", None) == missing
    assert orjson.loads(call.arguments).keys() == arguments.keys() - set(missing or ())


@pytest.mark.parametrize(
    "drug",
    [
        {"type": ["string", "null"]},
        {"anyOf": [{"type": "string"}, {"type": "null"}]},
        {"type": "array", "items": {"type": "string"}},
        {"type": "object", "properties": {"drug": {"type": "string"}}, "required": ["drug"]},
    ],
)
def test_a_typed_text_of_any_shape_is_held_to_a_long_answer_too(drug):
    answer = "It's hydroxyzine " + "and I have been taking that for years " * 8
    turns = ("A refill, please.", "What is the drug?", "Hydroxyzine.", "What is the drug?", answer)
    parameters = {"type": "object", "properties": {"drug": drug}, "required": ["drug"]}
    narrowed = typed(*turns).narrowing.narrowed({"name": REFILL.name, "parameters": parameters})
    held = narrowed["parameters"]["properties"]["drug"]
    held = held.get("items") or held.get("properties", {}).get("drug") or held
    assert "hydroxyzine" in held["enum"]
    assert all(phrase in answer for phrase in held["enum"])


def test_a_typed_text_that_has_been_asked_for_twice_is_a_part_of_the_answer():
    turns = ("A refill, please.", "What is the drug?", "Hydroxyzine.", "What is the drug?", "It's hydroxyzine, thanks.")
    narrowed = typed(*turns).narrowing.narrowed({"name": REFILL.name, "parameters": REFILL.parameters})
    assert set(narrowed["parameters"]["properties"]["drug"]["enum"]) == {
        "It's",
        "It's hydroxyzine",
        "It's hydroxyzine, thanks",
        "hydroxyzine",
        "hydroxyzine, thanks",
        "thanks",
    }
