"""The numbers that may be dialled: how an operator lists them, and how a request may write one."""

import re
import unicodedata
from collections.abc import Collection

from stayline.domain.validation import shorten
from stayline.values.phone_numbers import without_punctuation

# The most that a tenant's rate can be set to, in calls a minute.
MAX_DIAL_RATE = 6000


def e164(written: str, near: str = "") -> str:
    """A whole number as `+` and its digits. Without a country code, it is read as dialled from the number `near`.

    Raise `ValueError` with the cause.
    """
    import phonenumbers  # Only a process that reads such a number need load the library's tables.

    text = without_punctuation(re.sub("(?i)^tel:", "", unicodedata.normalize("NFKC", written).strip()))
    if not re.fullmatch(r"\+?\d{1,20}", text):
        raise ValueError(f"'{shorten(written)}' is no phone number: one looks like +14155550123")
    region = phonenumbers.region_code_for_country_code(phonenumbers.parse(near).country_code or 0) if near else None
    try:
        number = phonenumbers.parse(re.sub("^00(?!11)", "+", text), region)
    except phonenumbers.NumberParseException:
        raise ValueError(f"'{shorten(written)}' needs a country code, as in +14155550123") from None
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        raise ValueError(f"'{shorten(written)}' has too few or too many digits for +{number.country_code}")
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def dial_pattern(written: str) -> str:
    """One spelling for a whole number, or for the first digits of many with a `*` after them. Raise `ValueError`."""
    pattern = re.sub("^00", "+", without_punctuation(written))
    if re.fullmatch(r"\+[1-9][0-9]{0,14}\*", pattern):
        return pattern
    try:
        return e164(pattern)
    except ValueError:
        message = f"'{shorten(written)}' is neither a whole number like +14155550123, nor a prefix like +1415*"
        raise ValueError(message) from None


def is_allowed(number: str, patterns: Collection[str]) -> bool:
    """No prefix allows a premium-rate number, since `+1*` is hardly meant to."""
    import phonenumbers

    if number in patterns:
        return True
    has_prefix = any(each.endswith("*") and number.startswith(each.removesuffix("*")) for each in patterns)
    kind = phonenumbers.number_type(phonenumbers.parse(number))
    return has_prefix and kind != phonenumbers.PhoneNumberType.PREMIUM_RATE
