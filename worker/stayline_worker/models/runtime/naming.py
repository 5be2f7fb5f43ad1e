"""The names that an operator gives to models and voices."""

import re
from pathlib import Path


def model_name(model: str) -> str:
    """The name under which a worker offers a model: its Hub name, or the last part of its folder's path."""
    name = Path(model).name if model.startswith(("/", "~", ".")) else model
    return re.sub(r"[^\w.:/@+-]+", "-", name)[:200]


def named_entries(text: str | None) -> list[tuple[str, str]]:
    """Read `[NAME=]VALUE,…` as pairs, whose name is empty if none was given."""
    entries = (entry.rpartition("=") for entry in (text or "").split(","))
    return [(name.strip(), value.strip()) for name, _, value in entries if value.strip()]
