"""The events that each dialect takes, and those that it gives on a tour of a session, with their fields."""

import ast
import contextlib

import orjson

from stayline.dialects import BETA, DIALECTS, LIVE, REALTIME
from stayline.dialects.live.encode import AUDIO_DELTA, FOR_THE_GATEWAY
from stayline.domain import commands
from stayline.domain.config import Delegation, Live
from stayline.domain.errors import Problem, Refusal
from stayline_worker.engine import Notice, ToolCall
from stayline_worker.session import needs
from tests.fuzz import client_events as good
from tests.support.processes import ROOT
from tests.support.sounds import noise, silence
from tests.worker.session.driver import DUPLEX, Driver

# What is within these is the client's own.
_OPAQUE = ("parameters", "metadata", "extra_body", "payload", "stage_metrics")
_SERVED = {"name": "t", "description": "d", "input_schema": {}, "annotations": None}


def _paths(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, path)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield path + name
            yield from () if name in _OPAQUE else _paths(each, f"{path}{name}.")


def _known_types(dialect):
    """Every text in the decoders' source is tried as a type, which finds the aliases too."""
    for file in (ROOT / "shared/stayline/dialects").glob("*/decode.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                try:
                    dialect.decode({"type": node.value})
                except Refusal as refusal:
                    if refusal.problem.code == "unknown_event" or (
                        dialect is LIVE and refusal.problem.code == "unsupported_event"
                    ):
                        continue
                yield node.value


def _tour(dialect, event, *, in_mid_reply):
    """What is said when the event comes after a spoken turn, and the engine then does all that is due."""
    settings = {"live": Live(), "delegation": Delegation("client", when="always")} if dialect is LIVE else DUPLEX
    driver = Driver(can={"speaks_verbatim": True}, **{} if dialect in (REALTIME, BETA) else settings)
    said = driver.type("hi", item_id="ITEM") + driver.hear(noise(200))
    if in_mid_reply:
        said += driver.send(commands.EndTurn()) + driver.transcribe("words")
        response_id = driver.respond()
        said += driver.say("One two.")
        text = orjson.dumps(event).decode().replace("RESPONSE", response_id).replace("ITEM", f"item_{response_id}")
        event = orjson.loads(text)
    with contextlib.suppress(Refusal):
        said += driver.send(*dialect.decode(event))
    said += driver.hear(silence(700)) + driver.keep_quiet(200)
    if listing := driver.need(needs.ListTools):
        driver.session.receive_result(listing, [_SERVED])
        said += driver.send(commands.CreateResponse())
    while driver.need(needs.TranscribeTurn):
        said += driver.transcribe(Problem("engine_error", "no") if in_mid_reply else "words")
    if attempt := driver.due:
        driver.session.receive_result(attempt, Notice(payload={}, stage_metrics={"0": 1}))
        said += driver.say("Three.") + driver.finish(None, [ToolCall("f", "{}"), ToolCall("s__t", "{}")], attempt)
    driver.session.begin_tool_call()
    if run := driver.need(needs.RunTool):
        driver.session.receive_result(run, needs.ToolResult("done", failed=False))
    said += driver.keep_quiet(5000)
    said += driver.send(commands.CloseSession("over"))
    return [wire for each in said for wire in dialect.encoder("sess").encode(each)]


def facts():
    text_reply = {"type": "response.create", "response": {"modalities": ["text"]}}
    for name, dialect in DIALECTS.items():
        yield f"client events of {name}", _known_types(dialect)
        for event in good.LIVE if dialect is LIVE else (*good.REALTIME, *good.TRANSCRIPTION, *good.DUPLEX, text_reply):
            for wire in (
                *_tour(dialect, event, in_mid_reply=False),
                *_tour(dialect, event, in_mid_reply=dialect is not LIVE),
            ):
                if dialect is not LIVE or wire["type"] not in (AUDIO_DELTA, *FOR_THE_GATEWAY):
                    yield f"event of {name} {wire['type']}", _paths(wire)
