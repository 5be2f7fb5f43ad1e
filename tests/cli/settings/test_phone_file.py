import pytest

from stayline.domain.errors import StartupError
from stayline_cli.settings.phone_file import read_directory
from tests.support.processes import ROOT

EXAMPLE = ROOT / "examples/phone.yaml"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (file := tmp_path / "phone.yaml").write_bytes(text.encode(encoding))
        return read_directory(file)

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_example_reads_the_same_as_windows_saves_it(read, encoding):
    assert read(EXAMPLE.read_text().replace("\n", "\r\n"), encoding) == read_directory(EXAMPLE)


@pytest.mark.parametrize("written", ["+44 20 7946 0958", "+44 (0)20-7946-0958", "00442079460958", "442079460958"])
@pytest.mark.parametrize("called", ["+442079460958", "442079460958", "sip:+442079460958@pbx.example.com"])
def test_a_number_matches_however_it_is_written(read, written, called):
    directory = read(f"greeting: All.\nnumbers:\n  {written}:\n    greeting: London.")
    assert [directory.agent_for(each).greeting.verbatim for each in (called, "+1")] == ["London.", "All."]


def test_a_number_inherits_what_it_does_not_give(read):
    directory = read("keypad: True\nmetadata: {a: 1}\nnumbers: {1: {hang_up: true, metadata: {b: x}}, 2: }")
    one, two = directory.agent_for("1"), directory.agent_for("2")
    assert (one.settings.phone.hears_keys, one.settings.phone.may_hang_up) == (True, True)
    assert (one.metadata, two) == ({"a": "1", "b": "x"}, directory.default)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("greting: Hi", ":1: .*unknown field `greting`"),
        ("session:\n  instruction: Hi", ":2: A session has no setting `instruction`"),
        ("session:\n  instructions: [1]", ":2: .*instructions"),
        ("numbers:\n  '+1 202': {}\n  '1202': {}", ":3: The number 1202 is there twice"),
        ("numbers:\n  '1':\n    transfers:\n      desk: the desk", ":4: 'the desk' is no target"),
        ("greeting: yes", ":1: A greeting is the words to say"),
        ("keypad: maybe", ":1: Expected `bool"),
        ("", "is empty"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, message):
    with pytest.raises(StartupError, match=message):
        read(text)
