"""Checks a server event against the `openai` SDK's own types, strictly: its parser accepts nearly anything."""

import pydantic
from openai.types.beta.realtime import RealtimeServerEvent as BetaServerEvent
from openai.types.live import ConnectServerEvent, ServerEvent
from openai.types.realtime import RealtimeServerEvent
from openai.types.responses import ResponseStreamEvent

_TYPES = {False: pydantic.TypeAdapter(RealtimeServerEvent), True: pydantic.TypeAdapter(BetaServerEvent)}
_LIVE = {False: pydantic.TypeAdapter(ServerEvent), True: pydantic.TypeAdapter(ConnectServerEvent)}
_NESTED = pydantic.TypeAdapter(ResponseStreamEvent)


def check_live(event, *, sideband=False):
    assert _LIVE[sideband].validate_python(event, strict=True).type == event["type"]
    if event["type"] == "response.event":
        assert _NESTED.validate_python(event["event"]).type == event["event"]["type"]


def check_conformance(event, *, beta=False):
    if event["type"] == "session.closed":  # Ours, and only the answer to our own `session.close`.
        return
    if event["type"] == "session.resumed":  # Ours, and only sent to a client that asked to resume.
        event = event | {"type": "session.created"}
    if beta and "session" in event:
        # The beta types allow no models but OpenAI's own, and a session must say which of ours it has.
        session = event["session"] | {"model": "gpt-realtime"}
        if (transcription := session["input_audio_transcription"]) and transcription["model"] == event["session"][
            "model"
        ]:
            session["input_audio_transcription"] = transcription | {"model": "whisper-1"}
        event = event | {"session": session}
    assert _TYPES[beta].validate_python(event, strict=True).type == event["type"]
