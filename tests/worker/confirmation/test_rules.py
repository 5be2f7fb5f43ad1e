"""Which tools change something, how values are read, and what a dictated correction comes to."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stayline.domain.config import Tool
from stayline.values.parameters import Value, values_in
from stayline_worker.confirmation import checks, effects, policy, repair, wording
from stayline_worker.tts.speakable import speakable


@pytest.mark.parametrize(
    ("name", "description", "changes"),
    [
        *(
            (name, None, False)
            for name in ("get_weather", "crm__findCustomer", "order_status", "weather", "list_slots")
        ),
        ("free_times", "List the times that are free.", False),
        ("stock", "Returns how many are left.", False),
        *((name, None, True) for name in ("book_table", "refund", "set_status", "check_in", "get_or_create_user")),
        *((name, None, True) for name in ("zorble", "mailing_list_signup", "return_item", "")),
        ("get_refund", "Issues a refund.", True),
        ("find_table", "Find and book a table.", True),
    ],
)
def test_in_doubt_a_tool_changes_something(name, description, changes):
    assert effects.changes_something(Tool(name, description)) == changes


@pytest.mark.parametrize(
    ("arguments", "spoken"),
    [
        ({"lastName": "Li"}, "Last name: Li, spelled L, I."),
        ({"name": "Ann O'Day"}, "Name: Ann O'Day, spelled eigh, N, N, O, apostrophe, D, eigh, Y."),
        ({"phone": "+442079460018"}, "Phone number: plus 4 4 2, 0 7 9, 4 6 0, 0 1 8."),
        ({"order_id": 1041}, "Order id: 1 0 4 1."),
        ({"code": "a7x-22"}, "Code: A, 7, X, 2, 2."),
        ({"email": "ann.l@gmail.com"}, "Email: eigh, N, N, dot, L, at, gmail, dot, com."),
        ({"date": "2026-05-08", "time": "19:00"}, "Date: Friday, May 8th, 20 26. Time: 7 pee em."),
        ({"start": "2026-05-08T07:30:00"}, "Start: Friday, May 8th, 20 26, 7 30 eigh em."),
        ({"date_of_birth": "1958-03-04"}, "Date of birth: March 4th, 19 58."),
        ({"drug": "hydralazine", "dose_mg": 0.5}, "Drug: hydralazine. Dose mg: 0.5."),
        ({"amount": 1000.0, "urgent": False, "note": None}, "Amount: 1000. Urgent: no."),
        ({"items": [{"size": "small"}, {"size": "large"}]}, "Items 1 size: small. Items 2 size: large."),
        ({"headphone_brand": "Sony", "city_name": "Oslo"}, "Headphone brand: Sony. City name: Oslo."),
        ({"date": "2026-02-31"}, "Date: February 31st, 20 26."),
    ],
)
def test_values_are_read_as_a_person_would(arguments, spoken):
    assert speakable(wording.read_back("tool", values_in(arguments, {}), (), "en"), "en") == spoken


def test_what_the_model_may_infer_is_not_read():
    schema = {"properties": {"latitude": {"x-may-infer": True}}}
    assert wording.read_back("go", values_in({"latitude": 59.9, "city": "Oslo"}, schema), (), "en") == "City: Oslo."


@pytest.mark.parametrize(
    ("key", "old", "words", "new"),
    [
        ("name", "Helen Karter", "No, C-A-R-T-E-R.", "Helen Carter"),
        ("name", "Sean O'Brian", "O, B, R, I, E, N", "Sean O'Brien"),
        ("name", "Núñes", "N U N E Z", "Núñez"),
        ("name", "McDonnald", "m-c-d-o-n-a-l-d", "McDonald"),
        ("name", "Paker", "Be as in Bravo, A as in apple, K for kilo, E, R.", "Baker"),
        ("name", "Karter", "C as in Charlie, as in Alpha, R as in Romeo, Tea as in Tango, E, R.", "Carter"),
        ("name", "Miers", "Mike, Yankee, Echo, Romino, Sierra.", "Myers"),
        ("name", "Nanes", "NANES, NUNEZ.", "Nunez"),
        ("name", "Tim", "Tango India double Mike", "Timm"),
        ("name", "Catherine Lee", "No, with a K.", "Katherine Lee"),
        ("name", "Steven", "It's with a PH.", "Stephen"),
        ("name", "Ann", "With an E.", "Anne"),
        ("name", "Philips", "With two Ls.", "Phillips"),
        ("name", "Allan", "With one L.", "Alan"),
        ("name", "Browne", "Without the E.", "Brown"),
        ("name", "Kausman", "F, not S.", "Kaufman"),
        ("name", "Philippi", "With a Y.", None),
        ("phone", "+14155550132", "four one five, double five five, oh one nine nine", "+14155550199"),
        ("phone", "(415) 555-0132", "No, 415 555 0133.", "(415) 555-0133"),
        ("phone", "415-555-0132", "No, it ends in 133.", None),
        ("order_id", 58213, "fifty-eight two thirty-one", 58231),
        ("code", "A7X-2290", "A 7 S, dash 2 2 9 0", "A7S-2290"),
        ("order_number", "2290", "S as in Alpha, 7, X as in X-ray, Dash, 2290.", "A7X2290"),
        ("order_number", "2290", "No, I said 2 2 9 1.", "2291"),
        ("order_number", "2290", "No, it's 2291.", "2291"),
        ("email", "n.lie@example.com", "A-N-N dot L-E-E at example dot com", "ann.lee@example.com"),
    ],
)
def test_corrections(key, old, words, new):
    values = values_in({key: old}, {})
    assert repair.corrections(words, values, []).get((key,)) == new
    assert new is None or not repair.says_more(words, values)


@pytest.mark.parametrize(
    ("key", "value", "is_implausible"),
    [
        *(("phone", each, False) for each in ("415-555-0132", "5210268", "020 7946 0018", "+49 30 901820")),
        *(("phone", each, True) for each in ("4" * 28, "+1 415 555 01", "7")),
        ("email", "ann@example.com", False),
        *(("email", each, True) for each in ("ann", "ann@example", "ann..lee@example.com")),
    ],
)
def test_what_a_library_can_check(key, value, is_implausible):
    assert checks.is_implausible(Value((key,), value, {})) == is_implausible


@pytest.mark.parametrize("pattern", ["^(a|a)+$", "(", "a{99999}{99999}", 5])
def test_a_pattern_that_would_stall_or_is_none_fits_all(pattern):
    assert not checks.breaking_schema([Value(("a",), "a" * 60 + "!", {"pattern": pattern})] * 10_000)


WORDS = "A b no with a Y two double as in Bravo 0 55 oh + - . , ' @ at dot com dash é ß İ ٣ ² 你 not 2026-02-30 25:61"
TEXTS = st.lists(st.sampled_from([*WORDS.split(), " ", " ", " "]), max_size=12).map("".join) | st.text(max_size=12)
KEYS = st.sampled_from(["name", "phone", "email", "order_id", "date", "time", "people", "note", "", "_"])


@settings(max_examples=500, deadline=None, derandomize=True)
@given(
    st.dictionaries(KEYS, TEXTS | st.integers() | st.floats(-1e30, 1e30), max_size=3),
    TEXTS,
    st.sampled_from(["en", "xx", "?"]),
)
def test_no_value_and_no_answer_is_an_error(arguments, words, language):
    values = values_in(arguments, {})
    assert wording.read_back("tool", values, [("name",)], language)
    assert isinstance(policy.says_all(words, values), bool)
    assert isinstance(repair.says_more(words, values), bool)
    for meant in (repair.named_in(words, values), values[:1]):
        assert repair.corrections(words, values, meant).keys() <= {each.path for each in values}
    assert all(wording.ask_again(each, 1, has_keypad=checks.is_implausible(each)) for each in values)


def test_accents_that_stand_apart_from_their_letters_are_joined_to_them():
    assert speakable("A\u0300 biento\u0302t.", "fr") == "À bientôt."
