import pytest

from stayline_gateway.auth.dialing import dial_pattern, e164, is_allowed

AMERICAN, BRITISH = "+12025550142", "+442079460001"


@pytest.mark.parametrize(
    ("written", "near", "number"),
    [
        ("+1 (415) 555-0100", "", "+14155550100"),
        ("415.555.0100", AMERICAN, "+14155550100"),
        ("1-415-555-0100", AMERICAN, "+14155550100"),
        ("TEL:+1-415-555-0100", BRITISH, "+14155550100"),
        ("001 415 555 0100", BRITISH, "+14155550100"),
        ("011 44 20 7946 0002", AMERICAN, "+442079460002"),
        ("020 7946 0002", BRITISH, "+442079460002"),
        ("+44 (0)20 7946 0002", "", "+442079460002"),
        ("0044 20 7946 0002", AMERICAN, "+442079460002"),
        ("\u202a+1\xa0415\u2011555\u20110100\u202c", "", "+14155550100"),
        ("\uff0b\uff11415555\uff10100", "", "+14155550100"),
    ],
)
def test_a_number_is_read_as_people_write_it(written, near, number):
    assert e164(written, near) == number


@pytest.mark.parametrize(
    ("written", "near", "cause"),
    [
        ("415 555 0100", "", "needs a country code"),
        ("+999 555 0100", "", "needs a country code"),
        ("555 0100", AMERICAN, "too few or too many digits for +1"),
        ("911", AMERICAN, "too few or too many digits for +1"),
        ("+1 415 555 0100 7", "", "too few or too many digits for +1"),
        ("+1 415 555 0100 ext. 7", "", "is no phone number"),
        ("1-800-FLOWERS", AMERICAN, "is no phone number"),
        ("+14155550100&PJSIP/1900", "", "is no phone number"),
    ],
)
def test_what_is_no_whole_number_is_refused_with_the_cause(written, near, cause):
    with pytest.raises(ValueError, match=cause.replace("+", r"\+")):
        e164(written, near)


@pytest.mark.parametrize("written", ["*", "+*", "1415*", "+1415", "+1*5", "+0*"])
def test_a_pattern_is_a_whole_number_or_begins_with_a_country_code(written):
    with pytest.raises(ValueError, match="neither a whole number"):
        dial_pattern(written)


@pytest.mark.parametrize(
    ("number", "listed", "expected"),
    [
        ("+14155550100", [], False),
        ("+14155550100", ["+1 (415) *"], True),
        ("+12025550100", ["+1415*", "0044*"], False),
        ("+49301234567", ["+49 30 123456"], False),
        ("+19005550100", ["+1*"], False),
        ("+19005550100", ["+1 900 555 0100"], True),
    ],
)
def test_only_what_is_listed_is_allowed(number, listed, expected):
    assert is_allowed(number, [*map(dial_pattern, listed)]) is expected
