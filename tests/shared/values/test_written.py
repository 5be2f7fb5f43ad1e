import pytest

from stayline.values.dictation import is_mid_dictation
from stayline.values.written import written


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ("It's four one five, five five five, oh one three two.", "It's 415-555-0132."),
        ("It's 415... 555. 0132.", "It's 415-555-0132."),
        ("4-1-5, uh, 5-5-5, 0-1-3-2", "415-555-0132"),
        ("four one five triple five zero one three two", "415-555-0132"),
        ("0 2 0, 7946, 0018", "02079460018"),
        ("My code is four eight two nine.", "My code is 4829."),
        ("Call 415 555 0132, 4 people.", "Call 415-555-0132, 4 people."),
        ("Call 415 555 0132, 7 pm.", "Call 415-555-0132, 7 pm."),
        ("Okafor, O-K-A-F-O-R.", "Okafor, OKAFOR."),
        ("That's L, double E, S.", "That's LEES."),
        ("B as in boy, A, K, E, R", "BAKER"),
        ("It's Reed, R-E-I-D. Thanks, A-B-C", "It's Reid, REID. Thanks, ABC"),
        ("n g u y e n", "NGUYEN"),
        ("Check order a 7x 2290?", "Check order A7X2290?"),
        ("It's order number 9-04-17.", "It's order number 90417."),
        ("k-o-w-a-l", "KOWAL"),
        ("Order A 7 X, dash 2 2 9 0.", "Order A7X-2290."),
        ("at seven thirty p.m.", "at 7:30 p.m."),
        ("seven oh five am", "7:05 am"),
        ("eleven forty-five AM", "11:45 AM"),
        ("at 7.30 pm or 845pm", "at 7:30 pm or 8:45pm"),
        ("It's ann dot lee at example dot com.", "It's ann.lee@example.com."),
        ("Ann.Lee at Example.com", "ann.lee@example.com"),
        ("My email is J-O-E at mail dot example dot org", "My email is joe@mail.example.org"),
    ],
)
def test_what_was_dictated_is_written_whole(heard, expected):
    assert written(heard) == expected
    assert written(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("A table for two, one moment.", "Oh, two people.", "Two, three, four or five.", "I am 5 or 6 away."),
        *("It costs $1,250.50, or 12,000 a year.", "On 2026-03-14 at 19:30.", "March 14, 2026", "10-12 people"),
        *("In 1984, 1985.", "Sizes 10, 12, 14.", "Look at example.com", "Email me at example.com", "I 7 PM"),
        *("A 2019 model.", "My ID 4829", "3.14159 and 192.168.1.10", "Ich hätte gern vier Plätze.", "At 7 P.M. OK?"),
    ],
)
def test_all_else_is_left_alone(text):
    assert written(text) == text


def test_the_question_says_that_a_plain_name_at_a_host_is_a_mailbox():
    assert written("Joe at example.com.", "What is your e-mail?") == "joe@example.com."


@pytest.mark.parametrize(
    ("transcript", "question", "goes_on"),
    [
        ("My number is 415.", "", True),
        ("415-555.", "What is your phone number?", True),
        ("415-555-0132.", "What is your phone number?", False),
        ("My phone number is...", "", True),
        ("It's O-K-A.", "", True),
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
