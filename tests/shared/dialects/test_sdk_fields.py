"""Every optional field in the types of OpenAI's SDK is taken, and so is one that the SDK may add tomorrow."""

import re
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Literal, Required, Union, get_args, get_origin

import numpy as np
import pytest
from openai.types.live.media_session_config_param import MediaSessionConfigParam
from openai.types.live.session_accept_params import Session as AcceptedSession
from openai.types.live.session_config_param import SessionConfigParam
from openai.types.live.session_update_config_param import SessionUpdateConfigParam
from openai.types.realtime.realtime_response_create_params_param import RealtimeResponseCreateParamsParam
from openai.types.realtime.realtime_session_create_request_param import RealtimeSessionCreateRequestParam
from openai.types.realtime.realtime_transcription_session_create_request_param import (
    RealtimeTranscriptionSessionCreateRequestParam,
)
from typing_extensions import get_type_hints, is_typeddict

from stayline import audio
from stayline.dialects import DIALECTS
from stayline.dialects.live import decode as live
from stayline.dialects.live.settings import read_session, read_update
from stayline.dialects.realtime import decode as realtime
from stayline.domain.config import Config, NamedTool
from stayline.domain.errors import Refusal
from tests.support.clients.photos import image_part, plain
from tests.support.sounds import tone

# Values that the types do not tell, by the field's name.
VALUES = {"rate": None, "speed": 1.0, "idle_timeout_ms": 5000, "language": "de", "languages": ["de"], "audio": "AAAA"}
VALUES["image_url"] = image_part(plain("red"))["image_url"]
# Fields that the types call optional, and without which a tool or a part of a message means nothing.
ESSENTIAL = {"name", "server_label", "type", "text", "transcript", "image_url"}


def examples(kind, name=""):
    """The least value of the type first, and then one for each optional field and each alternative within it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        required = {key for key, hint in hints.items() if get_origin(hint) is Required}
        # A choice of a tool does have a meaning without a name, and an item's part needs its audio.
        essential = {"audio", *ESSENTIAL} if name == "content" else ESSENTIAL if name == "tools" else set()
        least = {key: next(examples(hint, key)) for key, hint in hints.items() if key in required | essential}
        if least in ({"type": "namespace"}, {"type": "custom"}):
            least |= {"name": "x", "tools": []}  # Live's types for these tools list none of their fields.
        yield least
        for key, hint in hints.items():
            yield from (least | {key: value} for value in examples(hint, key))
    elif name == "conversation":
        yield "none"
    elif origin is Literal:
        yield from arguments
    elif origin in (Union, UnionType):
        yield from (value for each in arguments if each is not NoneType for value in examples(each, name))
    elif origin and issubclass(origin if isinstance(origin, type) else object, Mapping):
        yield {}
    elif origin is Required or hasattr(kind, "__metadata__"):
        yield from examples(arguments[0], name)
    elif name in VALUES:
        yield VALUES[name]
    elif origin and issubclass(origin, Iterable):
        yield from ([value] for value in examples(arguments[0], name))
    else:
        yield {str: "x", bool: True, int: 1, float: 0.5}.get(kind, {})


def realtime_event(kind, field):
    return lambda value: realtime.decode({"type": kind, field: value})


def without_type(session):
    """As the route that accepts a phone call passes it on."""
    return {name: value for name, value in session.items() if name != "type"}


# The features that docs/protocol.md and docs/live.md list as not served, by the parameter that is then refused. To go
# on without one would lose a recording, a credential, a tool or some audio in silence.
NOT_SERVED = re.compile(
    r"session\.(store|triggers|wake_policy|idle_timeout_s|delegation\.type|delegation\.responses\.include_input_audio)"
    r"|.*\.tools\[0\]\.(headers|authorization|connector_id|tunnel_id|async)"
    r"|session\.delegation\.responses\.tools\[0\](\.type|\.execution)?"
    r"|response\.input\[0\]\.(type|content\[0\](\.type|\.audio)?)"
)


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        (RealtimeSessionCreateRequestParam, realtime_event("session.update", "session")),
        (RealtimeTranscriptionSessionCreateRequestParam, realtime_event("session.update", "session")),
        (RealtimeResponseCreateParamsParam, realtime_event("response.create", "response")),
        (SessionConfigParam, lambda session: read_session(session, transport="websocket")),
        (MediaSessionConfigParam, lambda session: read_session(session, transport="webrtc")),
        (AcceptedSession, lambda session: read_session(without_type(session), transport="sip")),
        (SessionUpdateConfigParam, read_update),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_field_of_the_sdks_is_known(kind, read):
    refused, count = {}, 0
    for count, value in enumerate(examples(kind), 1):  # noqa: B007
        try:
            result = read(value)
        except Refusal as refusal:
            if not NOT_SERVED.fullmatch(refusal.problem.param or ""):
                refused[refusal.problem.message] = value
        else:
            if (opened := getattr(result, "live", None)) and opened.echoed.get("ignored"):
                refused[str(opened.echoed["ignored"])] = value
    assert count > 20
    assert refused == {}


def started(**session):
    patch = live.opening({"type": "session.start", "priority": 1, "session": {"model": "m", **session}}).patch
    return DIALECTS["live"].encoder("s").session(Config("m").patched(patch), 0)


def test_a_field_that_is_new_to_us_is_left_out_and_named():
    delegation = {"type": "responses", "pace": 1, "responses": {"model": "m", "background": True}}
    session = started(mood="calm", audio={"output": {"pitch": 2, "gain_db": -3}}, delegation=delegation)
    assert session["audio"]["output"] == {"voice": "marin", "gain_db": -3}
    assert session["delegation"]["responses"] == {"model": "m"}
    fields = ["mood", "audio.output.pitch", "delegation.pace", "delegation.responses.background"]
    assert session["ignored"] == [f"session.{field}" for field in fields]
    assert live.decode({"type": "session.update", "session": {"mood": "calm"}, "priority": 1})
    assert live.decode({"type": "session.input_audio.append", "audio": "AAAA", "timestamp": 1})


@pytest.mark.parametrize(
    ("session", "param"),
    [
        ({"instruction": "Be brief."}, "instruction"),
        ({"audio": {"output": {"gaindb": 3}}}, "audio.output.gaindb"),
        ({"voice": "ash"}, "voice"),
        ({"allowed_regions": ["eu"]}, "allowed_regions"),
        ({"client": {"data_channel": {"read_only": True}}}, "client.data_channel.read_only"),
        (
            {"delegation": {"type": "responses", "responses": {"max_tool_calls": 1}}},
            "delegation.responses.max_tool_calls",
        ),
        ({f"field_{number}": 1 for number in range(99)}, "field_32"),
    ],
)
def test_a_slip_a_field_of_realtimes_and_a_restriction_are_refused(session, param):
    with pytest.raises(Refusal) as refused:
        started(**session)
    assert (refused.value.problem.code, refused.value.problem.param) == ("unknown_parameter", f"session.{param}")


def test_a_choice_of_an_mcp_server_and_an_effort_are_kept_and_shown_again():
    given = {"tool_choice": {"type": "mcp", "server_label": "shop"}, "reasoning": {"effort": "low"}}
    (update,) = realtime.decode({"type": "session.update", "session": given})
    assert update.patch.tool_choice == NamedTool("", "shop")
    assert DIALECTS["realtime"].encoder("s").session(Config("m").patched(update.patch), 0).items() >= given.items()


def test_a_gain_changes_the_level_and_rounds_peaks_off():
    pcm = tone(100)
    assert audio.rms(audio.amplified(pcm, -6)) / audio.rms(pcm) == pytest.approx(0.5, abs=0.01)
    ramp = audio.to_pcm(np.linspace(0, 0.3, 100, dtype=np.float32))
    assert np.all(np.diff(audio.to_float(audio.amplified(ramp, 12))) > 0)
