"""Settings as people write them mean what clean ones do, or get a message that names the cause."""

import asyncio
import os
from unittest import mock

import pytest
from click.testing import CliRunner

from stayline_cli.main import main
from stayline_cli.settings.presets import with_preset

CLEAN = "STAYLINE_PORT=9000\nSTAYLINE_API_KEY=one two\nSTAYLINE_ALLOW_KEYLESS=true\nSTAYLINE_LOG_LEVEL=debug\n"
MEANT = {"port": 9000, "api_key": ("one", "two"), "allow_keyless": True, "log_level": "debug"}


@pytest.fixture
def up(tmp_path, monkeypatch):
    """Runs `stayline up` as far as its settings. It returns those, and what was said."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, file=None, **variables):
        if file is not None:
            (tmp_path / ".env").write_bytes(file)
        settings = {}
        monkeypatch.setattr(main.commands["up"], "callback", settings.update)
        with mock.patch.dict(os.environ, variables, clear=True):
            return settings, CliRunner().invoke(main, ["up", *flags], catch_exceptions=False).stderr

    return run


@pytest.mark.parametrize(
    "file",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("=", " = ").replace("\n", "  \n\n").replace("true", "True").replace("debug", "DEBUG").encode(),
        CLEAN.replace("STAY", "export STAY").replace("=", '="').replace("\n", '"  # Why.\n').encode(),
        ("# For Compose.\nREF_VOICE=a.wav\nnot a setting\n" + CLEAN.lower()).encode(),
    ],
    ids=["clean", "Notepad", "PowerShell", "spaces and capitals", "for a shell", "among others"],
)
def test_a_file(up, file):
    settings, _ = up(file=file)
    assert {name: settings[name] for name in MEANT} == MEANT


@pytest.mark.parametrize("written", ["{}", " {} ", "{}\r", '"{}"', "'{}'\r"])
def test_variables(up, written):
    pairs = (line.split("=") for line in CLEAN.replace("true", "TRUE").splitlines())
    settings, said = up(**{name: written.format(value) for name, value in pairs})
    assert ({name: settings[name] for name in MEANT}, said) == (MEANT, "")


def test_a_flag_overrules_a_variable_and_that_the_file(up):
    settings, _ = up("--port", " 1 ", file=CLEAN.encode(), STAYLINE_PORT="2", STAYLINE_LOG_LEVEL="error")
    assert (settings["port"], settings["log_level"], settings["allow_keyless"]) == (1, "error", True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"file": b'A=1\n\nSTAYLINE_API_KEY="hunter2\n'}, "Line 3 of .env"),
        ({"file": b"STAYLINE_API_KEY hunter2\n"}, "Line 1 of .env"),
        ({"file": "STAYLINE_API_KEY=hunter2\xe9".encode("cp1252")}, "neither UTF-8 nor UTF-16"),
        ({"file": b'STAYLINE_API_KEY="hunter2\nSTAYLINE_HOST="a"\n'}, "Line 1 of .env"),
        ({"file": b"STAYLINE_API_KEY: hunter2\n"}, "not NAME=value"),
        ({"file": b"set STAYLINE_API_KEY=hunter2\n"}, "not NAME=value"),
        ({"file": b"STAYLINE_API_KEY=hunter2${x}\n"}, "that is not set"),
        ({"file": "STAYLINE_MODEL_NAME=“hunter2”".encode()}, "curly quotes"),
        ({"file": rb'STAYLINE_TTS_VOICE="C:\voices\hunter2"'}, "backslash"),
        ({"STAYLINE_API_KEY": "“hunter2”"}, "anything but ASCII"),
        ({"STAYLINE_ENV_FILE": "absent"}, "Cannot read absent: No such file"),
        ({"STAYLINE_ALLOW_KEYLESS": "maybe"}, "STAYLINE_ALLOW_KEYLESS"),
        ({"STAYLINE_MAX_IDLE": "nan"}, "not a number"),
    ],
)
def test_what_cannot_be_understood_stops_the_command_and_is_named_without_its_value(up, given, cause):
    settings, said = up(**given)
    assert (settings, cause in said, "hunter2" in said) == ({}, True, False), said


def test_a_misspelt_variable_is_pointed_out(up):
    assert "Did you mean STAYLINE_API_KEY?" in up(STAYLINE_APIKEY="k")[1]


@pytest.mark.parametrize(
    ("lines", "key", "said"),
    [
        ("STAYLINE_API_KEY='a${b}c'", "a${b}c", ""),
        ("STAYLINE_API_KEY=a$b#c", "a$b#c", ""),
        ("PART=b\nSTAYLINE_API_KEY=a${PART}c", "abc", ""),
        ("STAYLINE_API_KEY=a #b", "a", "only up to its '#'"),
        ("STAYLINE_API_KEY=a\nSTAYLINE_API_KEY=b", "b", "Line 2 of .env sets 'STAYLINE_API_KEY' again"),
        ("STAYLINE_API_KEY=a\nSTAYLINE_COLOUR=red", "a", "'STAYLINE_COLOUR' is not a setting"),
    ],
)
def test_a_value_is_what_its_author_typed_or_we_say_how_it_was_read(up, lines, key, said):
    settings, stderr = up(file=lines.encode())
    assert (settings["api_key"], said in stderr, bool(stderr)) == ((key,), True, bool(said))


@pytest.mark.parametrize(
    ("flags", "models"),
    [
        (("--preset", "small"), (None, None)),
        (("--preset", "Large"), ("openai/whisper-small", "HuggingFaceTB/SmolLM3-3B")),
        (("--preset", "gpu", "--asr-model", "mine", "--llm-url", "http://llm"), ("mine", None)),
    ],
)
def test_a_preset_picks_the_models_that_no_flag_names(up, flags, models):
    settings = with_preset(up(*flags)[0])
    assert (settings["asr_model"], settings["llm_model"]) == models


def test_download_takes_only_the_flags_that_name_its_files_and_ignores_the_variables_of_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stayline_worker.plugins.loader.download", (fetched := []).append)
    monkeypatch.setattr("stayline_cli.main.run", lambda _, fetching: asyncio.run(fetching))
    with mock.patch.dict(os.environ, {"STAYLINE_DEVICE": "nonsense", "STAYLINE_LLM_MODEL": "mine"}, clear=True):
        result = CliRunner().invoke(main, ["download", "--preset", "large"], catch_exceptions=False)
        assert "No such option" in CliRunner().invoke(main, ["download", "--device", "cpu"]).stderr
    assert result.stderr == ""
    assert [(each.asr_model, each.llm_model) for each in fetched] == [("openai/whisper-small", "mine")]


@pytest.mark.parametrize("written", ["+1 (202) 555-0100, +44 20*", "+12025550100 +4420*", "001 202 555 0100,004420*,"])
def test_numbers_to_dial_may_have_spaces_in_a_flag_and_in_a_variable(up, written):
    for settings, _ in (up("--allow-dial", written), up(STAYLINE_ALLOW_DIAL=written)):
        assert settings["allow_dial"] == ("+12025550100", "+4420*")
