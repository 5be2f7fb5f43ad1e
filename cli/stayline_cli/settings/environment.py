"""Settings from the environment and from a `.env` file, as people and their editors write them."""

import difflib
import os
from collections.abc import Collection
from pathlib import Path

import click

from stayline_cli.settings import env_file

PREFIX = "STAYLINE_"
# The variables that `load` has taken from a file, and that were not set otherwise.
FROM_FILE: set[str] = set()


def load(file: Path | None, known: Collection[str]) -> None:
    """Tidy the STAYLINE_ variables, add those of `file` (by default `.env`), and warn of misspelt names."""
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        os.environ[name] = _tidied(os.environ[name])
    from_file: dict[str, str] = {}
    if file or Path(".env").is_file():
        for name, value in (from_file := env_file.read(file or Path(".env"))).items():
            if name not in os.environ:
                os.environb[name.encode()] = value.encode()  # In bytes, so that the locale has no say.
                FROM_FILE.add(name)
    bare = [name.removeprefix(PREFIX) for name in known]
    for name in sorted(name for name in os.environ if name.startswith(PREFIX) and name not in known):
        # The environment also has names that are not meant for us, such as those that Kubernetes makes of a service's.
        meant = difflib.get_close_matches(name.removeprefix(PREFIX).upper(), bare, 1, 0.8)
        if meant or name in from_file:
            hint = f" Did you mean {PREFIX}{meant[0]}?" if meant else ""
            click.echo(f"{name!a} is not a setting, and is ignored.{hint}", err=True)
            del os.environ[name]  # So that no child process repeats the warning.


def _tidied(value: str) -> str:
    """A shell leaves a Windows file's carriage return on each value, and `docker run --env-file` the quotes too."""
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] in "'\"" and value.count(value[0]) == 2 else value
