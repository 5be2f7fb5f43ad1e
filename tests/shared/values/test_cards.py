import pytest
from hypothesis import given
from hypothesis import strategies as st

from stayline.values.cards import Cards


def masked(*turns):
    """The assistant has the odd turns."""
    cards = Cards((("user", "assistant")[index % 2], text) for index, text in enumerate(turns))
    return [cards.mask(text) for text in turns]


def without_stars(text):
    return " ".join(text.replace("*", " ").split())


@pytest.mark.parametrize(
    "number",
    [
        "4242424242424242",
        "4111 1111 1111 1111",
        "5555-5555-5555-4444",
        "3782 822463 10005",
        "6011.1111.1111.1117",
        "3056 930902 5904",
        "2223, 0031, 2200, 3222",
        "4 0 1 2 8 8 8 8 8 8 8 8 1 8 8 1",
        "42 42 42 42 42 42 42 42",
        "4111\u00a01111\u00a01111\u00a01111",
        "\uff14\uff12" * 8,
        "41111111111111111227",
        "four one one one, one one one one, triple one one, double one double one",
        "forty-two forty-two, forty-two forty-two, uh, forty-two forty-two, forty-two forty-two",
        "four thousand, oh five six six, five five six six, 5556",
    ],
)
def test_a_valid_number_however_it_is_given(number):
    (text,) = masked(f"It is {number} thanks")
    assert len(text) == len(f"It is {number} thanks")
    assert not any(char.isdigit() for char in text)
    assert set(without_stars(text).split()) <= {"It", "is", "thanks", ",", "-", ".", "uh,"}


@pytest.mark.parametrize(
    "text",
    [
        "Call 415-555-0132 or 415-555-0199 on 2026-03-14 at 7:30.",
        "Order 4111111111111112 and parcel 9400111899223197428490.",
        "My phone is +4930123456782, its IMEI 490154203237518.",
        " ".join(map(str, range(200))),
        "It was made at 1798541000123, and costs 4,242.42.",
        "Can I pay by card? My number is 415 555 0132.",
    ],
)
def test_other_numbers_stay(text):
    assert masked(text) == [text]


def test_among_other_numbers_the_card_goes_with_what_follows_it():
    assert masked("Seat 12, 4111 1111 1111 1111, 12/27 for 3") == ["Seat 12, **** **** **** ****, **/** for 3"]


def test_a_number_that_was_misheard_is_masked_where_a_card_was_asked_for():
    assert masked("Hi", "Your card number?", "4111 1111 1111 112")[2] == "**** **** **** ***"


@pytest.mark.parametrize("heard", ["4111 1111 1111 112", "5, 5, 5, 5, 555555554443", "six 0111 1111 1111 1177"])
def test_and_so_is_one_that_was_spoken_unasked(heard):
    assert not any(char.isalnum() for char in Cards(transcripts=[heard]).mask(heard))
    assert Cards([("user", heard)]).mask(heard) == heard


def test_a_number_in_pieces_and_their_echoes():
    turns = masked(
        "I'll pay now.",
        "Go ahead.",
        "5555 5555",
        "5555 5555, yes.",
        "(Pressed on the keypad: 55554444)",
        "So 5555 5555",
    )
    assert turns[2:] == ["**** ****", "**** ****, yes.", "(Pressed on the keypad: ********)", "So **** ****"]


def test_answers_to_separate_questions_are_not_joined():
    turns = ("415 555 0132", "And the year?", "1984", "How many?", "12")
    assert masked(*turns) == list(turns)


def test_a_security_code():
    assert masked("Hi", "And the security code?", "It's 737.", "737, thanks. That is 250 dollars.")[2:] == [
        "It's ***.",
        "***, thanks. That is 250 dollars.",
    ]


@given(st.lists(st.text("0123456789 -+one\u0130\u017ftwdubl\u0663", max_size=40), max_size=6))
def test_any_text_keeps_its_length(turns):
    assert list(map(len, masked(*turns))) == list(map(len, turns))
