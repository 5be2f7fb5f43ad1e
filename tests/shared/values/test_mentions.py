from datetime import date, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stayline.values.dictation import is_mid_dictation
from stayline.values.mentions import mentions_in

TUESDAY = date(2026, 3, 10)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, "2026-03-14") for text in ("2026-03-14", "March 14th", "the fourteenth of March", "3/14/2026")),
        *((text, "2026-03-14") for text in ("Saturday", "on Saturday, Mar. 14, 2026", "the 14th", "in four days")),
        ("tonight", "2026-03-10"),
        ("this evening", "2026-03-10"),
        ("the day after tomorrow", "2026-03-12"),
        ("Tuesday", "2026-03-17"),
        ("February 2nd", "2027-02-02"),
        ("the third of May, nineteen eighty four", "1984-05-03"),
        ("next Friday", "None"),
    ],
)
def test_dates(text, meant):
    assert [str(day.resolved(TUESDAY)) for day in mentions_in(text).days] == [meant]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, ["19:30"]) for text in ("19:30", "7:30 PM", "seven thirty p.m.", "half past seven in the evening")),
        *((text, ["07:00", "19:00"]) for text in ("at seven", "7 o'clock", "7:00")),
        ("07:00", ["07:00"]),
        ("a quarter to one pm", ["12:45"]),
        ("12 am", ["00:00"]),
        ("2 at night", ["02:00"]),
        ("10 at night", ["22:00"]),
        ("noon", ["12:00"]),
        ("2026-03-14T09:15:00", ["09:15"]),
        ("I live at 12 Main Street", []),
        ("25:00", []),
    ],
)
def test_times(text, meant):
    assert sorted(mentions_in(text).times) == [time.fromisoformat(each) for each in meant]


def test_the_parts_of_a_date_or_a_time_are_no_numbers():
    assert mentions_in("Twenty-one people on March 2 at 7 pm, for $1,250.50").numbers == {21, 1250.5}


def test_a_weekday_is_not_any_such_day_of_the_year():
    (friday,), (next_friday,) = mentions_in("Friday").days, mentions_in("next Friday").days
    fridays = [date(2026, 3, day) for day in (13, 20, 27)]
    assert [friday.fits(day, TUESDAY) for day in fridays] == [True, False, False]
    assert [next_friday.fits(day, TUESDAY) for day in fridays] == [True, True, False]


WORDS = (
    "0 00 7 13 31 99 2026 0000 ٣ ² oh double seven twenty first May February at pm past to the of dot A X : - / . , @"
)


@given(st.lists(st.sampled_from([*WORDS.split(), " ", " ", " "]), max_size=20).map("".join))
def test_no_text_is_an_error(text):
    is_mid_dictation(text, "Your number?")
    for day in mentions_in(text, loose=True).days:
        assert day.resolved(TUESDAY) is None or day.fits(day.resolved(TUESDAY), TUESDAY)
