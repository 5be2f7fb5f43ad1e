"""Reads a YAML file as plain JSON values, and remembers the line of each for the messages about it.

Only what JSON would take for a number, a boolean or null is one. So `no`, `19:30`, `0132` and `2026-03-14` stay text.
"""

import re
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import yaml

from stayline.domain.errors import StartupError
from stayline.domain.limits import MAX_FREE_JSON_DEPTH, MAX_JSON_VALUES, MIB
from stayline_cli.tables import printable

T = TypeVar("T")

_MAX_BYTES = MIB
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?", re.ASCII)
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_LOCATION = re.compile(r"(?P<cause>.*?)(?: - at (?:`key` in )?`\$(?P<at>.*)`)?", re.DOTALL)


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        # By a value's place, as in `.caller[2].say`.
        self._lines: dict[str, int] = {"": 1}
        self._values = 0
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
            if len(data) > _MAX_BYTES:
                self.fail("", f"The file is over {_MAX_BYTES // MIB} MiB")
            root = yaml.compose(data, yaml.BaseLoader)
        except OSError as error:
            raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
        except yaml.reader.ReaderError as error:
            self._fail_at(data.count(b"\n", 0, error.position) + 1, f"This is not UTF-8 text ({error.reason})")
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            self._fail_at(line, f"This is not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}")
        except RecursionError:
            self.fail("", f"The file is nested over {MAX_FREE_JSON_DEPTH} deep")
        self.value = self._plain(root, "", 0) if root else self.fail("", "The file is empty")

    def _plain(self, node: yaml.Node, at: str, depth: int) -> Any:
        self._lines.setdefault(at, node.start_mark.line + 1)
        self._values += 1
        if depth > MAX_FREE_JSON_DEPTH or self._values > MAX_JSON_VALUES:
            self.fail(at, f"A file may have {MAX_JSON_VALUES} values, nested {MAX_FREE_JSON_DEPTH} deep")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(each, f"{at}[{index}]", depth + 1) for index, each in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _scalar(node.value)
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                self._fail_at(line, "A key must be a plain name")
            if key.value in mapping:
                self._fail_at(line, f"`{key.value}` is there twice")
            self._lines[f"{at}.{key.value}"] = line
            mapping[key.value] = self._plain(value, f"{at}.{key.value}", depth + 1)
        return mapping

    def convert(self, value: Any, schema: type[T], at: str = "") -> T:
        try:
            return msgspec.convert(value, schema)
        except msgspec.ValidationError as error:
            where = _LOCATION.fullmatch(str(error))
            assert where is not None
            unknown = re.search(r"unknown field `(.*)`", cause := where["cause"])
            self.fail(at + (where["at"] or "") + (f".{unknown[1]}" if unknown else ""), cause)

    def fail(self, at: str, cause: str) -> NoReturn:
        known = max((place for place in self._lines if at.startswith(place)), key=len)
        self._fail_at(self._lines[known], cause)

    def _fail_at(self, line: int, cause: str) -> NoReturn:
        raise StartupError(printable(f"{self.path}:{line}: {cause.rstrip('.')[:300]}.")) from None


def _scalar(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    return _CONSTANTS.get(text.lower(), text)
