import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stayline.values.dictation import is_mid_dictation
from stayline.values.written import written

PHONE, NAME = "What is your phone number?", "Could you spell your name?"


@pytest.mark.parametrize(
    ("heard", "question", "expected"),
    [
        ("It's four one five, five five five, oh one three two.", "", "It's 415-555-0132."),
        ("It's 415... 555. 0132.", PHONE, "It's 415-555-0132."),
        ("4-1-5, uh, 5-5-5, 0-1-3-2", "", "415-555-0132"),
        ("four one five triple five zero one three two", PHONE, "415-555-0132"),
        ("My code is four eight two nine.", "", "My code is 4829."),
        ("My phone is 415 555 0132, 7 pm.", "", "My phone is 415-555-0132, 7 pm."),
        ("Okafor, O-K-A-F-O-R.", "", "Okafor, OKAFOR."),
        ("That's L, double E, S.", NAME, "That's LEES."),
        ("B as in boy, A, K, E, R", NAME, "BAKER"),
        ("It's Reed, R-E-I-D.", "", "It's Reed, REID."),
        ("n g u y e n", "", "NGUYEN"),
        ("k-o-w-a-l", "", "KOWAL"),
        ("Order A 7 X, dash 2 2 9 0.", "", "Order A7X-2290."),
        ("at seven thirty p.m.", "", "at 7:30 p.m."),
        ("seven oh five am", "", "7:05 am"),
        ("eleven forty-five AM", "", "11:45 AM"),
        ("at 7.30 pm or 845pm", "", "at 7:30 pm or 8:45pm"),
        ("It's ann dot lee at example dot com.", "", "It's ann.lee@example.com."),
        ("Ann.Lee at Example.com", "", "ann.lee@example.com"),
        ("Joe at example.com.", "What is your e-mail?", "joe@example.com."),
        ("My email is J-O-E at mail dot example dot org", "", "My email is joe@mail.example.org"),
    ],
)
def test_what_was_dictated_is_written_whole(heard, question, expected):
    assert written(heard, question) == expected
    assert written(expected, question) == expected


@pytest.mark.parametrize("question", ["", PHONE])
@pytest.mark.parametrize(
    "text",
    [
        *("A table for two, one moment.", "Oh, two people.", "Two, three, four or five.", "I am 5 or 6 away."),
        *("It costs $1,250.50, or 12,000 a year.", "On 2026-03-14 at 19:30.", "March 14, 2026", "10-12 people"),
        *("In 1984, 1985.", "Sizes 10, 12, 14.", "Look at example.com", "Email me at example.com", "I 7 PM"),
        *("A 2019 model.", "My ID 4829", "3.14159 and 192.168.1.10", "Ich hätte gern vier Plätze.", "At 7 P.M. OK?"),
        *("Take 2.5, 3.5 milligrams", "100-200 dollars", "refund orders 1041, 1042, 1043", "Rooms 3, 4, 5, 6."),
        *("For 4, 10 pm", "From 7-10 pm", "Vitamins A, D, E, K.", "I fly from JFK"),
    ],
)
def test_all_else_is_left_alone(text, question):
    assert written(text, question) == text


NUMBERS = st.integers(0, 99_999).map(str) | st.decimals(0, 999, places=1).map(str)
BETWEEN = st.sampled_from([", ", " ", "-", ". ", " to ", " and ", "... ", ", uh, "])


@given(st.lists(st.tuples(NUMBERS, BETWEEN), min_size=2, max_size=6), st.sampled_from(["", " mg", " pm", " dollars"]))
def test_two_numbers_are_never_joined(numbers, unit):
    """Four or more single digits in one breath are one number that is being dictated."""
    text = "Take " + "".join(number + between for number, between in numbers[:-1]) + numbers[-1][0] + unit
    if not re.search(r"\b\d(?:[ -]\d\b){3}", text) and not re.search(r"\b\d{3,4} pm", text):
        assert written(text) == text


@pytest.mark.parametrize(
    ("transcript", "question", "goes_on"),
    [
        ("My number is 415.", "", True),
        ("415-555.", PHONE, True),
        ("415, 555, 0132.", PHONE, False),
        ("415-555-0132.", PHONE, False),
        ("My phone number is...", "", True),
        ("It's O, K, A.", "", True),
        ("It's OKA.", NAME, True),
        ("I fly from JFK.", "", False),
        ("I fly from JFK.", "What is your flight number?", False),
        ("ann dot lee at", "And your email?", True),
        ("ann.lee at example.com.", "And your email?", False),
        ("48.", "What is the order number?", True),
        ("4.", "What number of guests?", False),
        ("A table for 12.", "", False),
        ("At 7 P.M.", "", False),
        ("Tomorrow at 7:30.", "And a phone number?", False),
    ],
)
def test_a_pause_in_the_middle_of_a_dictation(transcript, question, goes_on):
    assert is_mid_dictation(transcript, question) is goes_on
