"""A key in `.env` goes only to the server that it is for."""

import os

import click
import pytest
from click.testing import CliRunner

from stayline_cli.settings import environment, options


@pytest.fixture
def sent(tmp_path):
    before, keys = dict(os.environ), {}

    @click.command()
    @options.access
    @options.twilio_auth_token
    @options.server_at("llm", "")
    def command(url, llm_url, **given):
        keys.update(given)

    def run(env_file, *arguments):
        (file := tmp_path / ".env").write_text(env_file)
        environment.load(file, {*options.variables_of(command), "STAYLINE_PORT", "STAYLINE_PUBLIC_URL"})
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        return {key for key in keys.values() if key}, "is for another server" in result.stderr

    yield run
    os.environ.clear()
    os.environ.update(before)
    environment.FROM_FILE.clear()


@pytest.mark.parametrize(
    ("setting", "url", "is_sent"),
    [
        ("", None, True),
        ("", "http://localhost:8000/v1", True),
        ("STAYLINE_PORT=9000", "ws://127.0.0.1:9000", True),
        ("STAYLINE_URL=wss://voice.example.com", None, True),
        ("STAYLINE_PUBLIC_URL=https://voice.example.com", "wss://Voice.example.com:443/v1/realtime", True),
        ("", "wss://other.example.com", False),
        ("", "ws://127.0.0.1:9000", False),
        ("STAYLINE_URL=wss://voice.example.com", "ws://voice.example.com", False),
        ("STAYLINE_URL=wss://voice.example.com", "wss://voice.example.com@other.example.com", False),
    ],
)
def test_a_clients_secrets(sent, setting, url, is_sent):
    found = sent(f"STAYLINE_API_KEY=k\nSTAYLINE_TWILIO_AUTH_TOKEN=t\n{setting}", *(("--url", url) if url else ()))
    assert found == (({"k", ("t",)}, False) if is_sent else (set(), True))


def test_a_key_that_is_given_with_the_command_is_sent(sent):
    assert sent("STAYLINE_API_KEY=k", "--api-key", "given", "--url", "wss://other.example.com") == ({"given"}, False)


def test_a_model_servers_key_stays_with_the_url_beside_it(sent):
    file = "STAYLINE_LLM_URL=https://api.example.com/v1\nSTAYLINE_LLM_API_KEY=k"
    assert sent(file) == ({"k"}, False)
    assert sent(file, "--llm-url", "http://gpu:8000/v1") == (set(), True)
