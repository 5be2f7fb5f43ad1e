"""Settings from the environment and from a `.env` file, as people and their editors write them."""

import difflib
import io
import json
import os
from collections.abc import Collection
from pathlib import Path

import click
from dotenv import dotenv_values
from dotenv.parser import parse_stream

PREFIX = "STAYLINE_"


def load(file: Path | None, known: Collection[str]) -> None:
    """Tidy the STAYLINE_ variables, add those of `file` (by default `.env`), and warn of misspelt names."""
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        os.environ[name] = _tidied(os.environ[name])
    if file or Path(".env").is_file():
        for name, value in _read(file or Path(".env")).items():
            os.environb.setdefault(name.encode(), value.encode())  # In bytes, so that the locale has no say.
    bare = [name.removeprefix(PREFIX) for name in known]
    for name in sorted(name for name in os.environ if name.startswith(PREFIX) and name not in known):
        for meant in difflib.get_close_matches(name.removeprefix(PREFIX).upper(), bare, 1, 0.8):
            click.echo(f"{name!a} is not a setting, and is ignored. Did you mean {PREFIX}{meant}?", err=True)
            del os.environ[name]  # So that no child process repeats the warning.


def _tidied(value: str) -> str:
    """A shell leaves a Windows file's carriage return on each value, and `docker run --env-file` the quotes too."""
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] in "'\"" and value.count(value[0]) == 2 else value


def _read(file: Path) -> dict[str, str]:
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))  # Notepad may write a byte order mark, and PowerShell UTF-16.
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is neither UTF-8 nor UTF-16"
        raise click.UsageError(f"Cannot read {file}: {cause}.") from None
    if PREFIX not in text.upper():
        return {}
    # python-dotenv skips a line that it cannot parse, and that may be the one with the API key.
    for statement in parse_stream(io.StringIO(text)):
        written = statement.original.string
        is_unread = statement.error or (statement.key and statement.value is None) or "\0" in written
        if is_unread and PREFIX in written.upper():
            line = statement.original.line + written.removesuffix(written.lstrip()).count("\n")
            raise click.UsageError(f"Line {line} of {file} is not NAME=value, or has a quote that is not closed.")
    found = dotenv_values(stream=io.StringIO(text))
    return {name.upper(): (value or "").strip() for name, value in found.items() if name.upper().startswith(PREFIX)}
