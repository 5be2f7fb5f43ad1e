"""Good client events, with every field that a dialect reads. Capitals stand for ids that the session issues."""

import base64

from stayline.audio.formats import NATIVE, AudioFormat, convert
from tests.support.clients.photos import encoded, image_part, plain
from tests.support.clients.wire import append, tool_output, user_text
from tests.support.sounds import noise, silence

_SOUND = base64.b64encode(noise(120)).decode()
_TOOLS = [{"type": "function", "name": "f", "description": "d", "parameters": {"type": "object", "properties": {}}}]
_MCP = {
    "type": "mcp",
    "server_label": "s",
    "allowed_tools": ["t"],
    "require_approval": {"never": {"tool_names": ["t"]}},
}
_SAY = {"say": "s", "interruptible": False}
_AGENT = {
    "tools": [_MCP],
    "clock": {"time_zone": "Europe/Berlin", "now": "2026-03-14T19:30"},
    "check_arguments": False,
    "holding_phrase": {"text": "h", "after_ms": 1},
    "apology": "a",
}
_VAD = {
    "type": "server_vad",
    "threshold": 0.5,
    "prefix_padding_ms": 10,
    "silence_duration_ms": 64,
    "min_speech_duration_ms": 32,
    "idle_timeout_ms": 100,
    "create_response": True,
    "interrupt_response": True,
}
_GA = {
    "type": "realtime",
    "instructions": "i",
    "output_modalities": ["audio"],
    "max_output_tokens": 9,
    "tools": _TOOLS,
    "tool_choice": {"type": "function", "name": "f"},
    "parallel_tool_calls": False,
    "audio": {
        "input": {"format": {"type": "audio/pcm", "rate": 24000}, "turn_detection": _VAD, "transcription": {}},
        "output": {"format": {"type": "audio/pcmu"}, "voice": {"id": "v"}, "speed": 1.5},
    },
}
_BETA = {
    "modalities": ["text"],
    "voice": "v",
    "temperature": 0.7,
    "max_response_output_tokens": "inf",
    "input_audio_format": "g711_alaw",
    "output_audio_format": "pcm16",
    "tool_choice": "auto",
    "turn_detection": {"type": "semantic_vad", "eagerness": "high"},
    "input_audio_transcription": {"model": "whisper-1", "language": "en", "prompt": "p", "keywords": ["k"]},
}
_DUPLEX = {
    "input_audio_format": "pcm_f32le",
    "sample_rate_hz": 44_100,
    "response_format": "wav",
    "max_tokens": 9,
    "overlap_policy": "auto",
    "overlap_short_ack_ms": 50,
    "overlap_barge_in_ms": 99,
    "overlap_silence_rms": 0.1,
    "playback_commit_policy": "ack_only",
    "metadata": {"a": [1]},
    "use_tts_template": True,
    "turn_detection": None,
    "audio": {"output": {"sample_rate_hz": 8000}},
    "extra_body": {"auto_response": False, "realtime_tools": _TOOLS, "top_k": 3},
}
_TRUNCATE = {"type": "conversation.item.truncate", "item_id": "item_SPOKEN", "content_index": 0, "audio_end_ms": 50}


def _create(**item):
    return {"type": "conversation.item.create", "event_id": "e", "previous_item_id": "ITEM", "item": item}


REALTIME = [
    *({"type": "session.update", "session": session} for session in (_GA, _BETA, _AGENT, {"turn_detection": None})),
    *(append(noise(150)), append(noise(150)), append(silence(600)), append(b"\1", client_event_seq=1)),
    *({"type": f"input_audio_buffer.{verb}"} for verb in ("commit", "commit", "clear")),
    *(user_text("hello", id="mine"), user_text("call f f"), user_text("recite 2"), tool_output("CALL", "out")),
    _create(role="user", content=[{"type": "input_text", "text": "t"}, {"type": "input_audio", "audio": _SOUND}]),
    _create(role="user", content=[image_part(plain("red", (2, 2), "PNG"), detail="low")]),
    append(noise(50), video_frames=[encoded(plain("blue", (2, 2), "PNG"))]),
    _create(role="assistant", content=[{"type": "output_audio", "transcript": "said"}]),
    _create(type="mcp_call", server_label="s", name="t", arguments="{}", output="o"),
    _create(type="mcp_approval_response", approval_request_id="ITEM", approve=False, reason="r"),
    _create(type="function_call", name="f", call_id="c", arguments="{}"),
    *({"type": f"conversation.item.{verb}", "item_id": "ITEM"} for verb in ("retrieve", "delete")),
    _TRUNCATE | {"item_id": "ITEM"},
    *({"type": "response.create", "response": response} for response in ({}, {}, {}, _GA, _BETA, _SAY)),
    {
        "type": "response.create",
        "response": {
            "conversation": "none",
            "metadata": {"k": "v"},
            "input": [{"type": "item_reference", "id": "ITEM"}, user_text("aside")["item"]],
        },
    },
    *({"type": kind, "response_id": "RESPONSE"} for kind in ("response.cancel", "output_audio_buffer.clear")),
    {"type": "session.event_ack", "server_event_seq": 1},
    {"type": "input_audio_buffer.dtmf", "key": "1"},
]
TRANSCRIPTION = [{"type": "transcription_session.update", "session": _BETA}]
DUPLEX = [
    {"type": "session.update", "session": _DUPLEX},
    *({"type": "session.update", "session": {"extra_body": {"auto_response": on}}} for on in (True, False)),
    append(noise(99), format="pcm16", sample_rate_hz=8000, is_speech=True, transcript="yeah", force_listen=True),
    append(noise(99), format={"type": "audio/pcmu", "rate": 8000}, vad={"probability": 0.1}, overlap_action="drop"),
    append(convert(noise(99), NATIVE, AudioFormat("wav", 16_000)), type="push_chunk", force_barge_in=True),
    {"type": "input.text.append", "text": "typed"},
    {"type": "input.commit", "response_create": True, "is_speech": True, "transcript": "words"},
    {"type": "playback.ack", "response_id": "RESPONSE", "played_ms": 50, "committed_ms": 40, "truncate": False},
    {"type": "turn.signal", "event": "user_started"},
    {"type": "turn.signal", "event": "playback_ack", "payload": {"played_ms": 10, "truncate": True}},
    {"type": "turn.signal", "event": "conversation.item.delete", "payload": {"item_id": "ITEM"}},
    *({"type": kind} for kind in ("barge_in", "input.cancel", "session.heartbeat")),
]
_BACKEND = {
    "type": "responses",
    "responses": {
        "model": "gpt-5",
        "instructions": "Be right.",
        "tools": _TOOLS,
        "tool_choice": "auto",
        "max_output_tokens": 99,
        "text": {"verbosity": "low"},
    },
    "acknowledgement_delay_ms": 10,
    "when": "always",
}
LIVE = [
    append(noise(99), type="session.input_audio.append"),
    {"type": "session.update", "event_id": "e", "session": {"delegation": _BACKEND}},
    *(
        {"type": f"session.{kind}.append", "content": "Hi.", "delegation_id": None}
        for kind in ("instructions", "thinking", "commentary")
    ),
    *({"type": kind} for kind in ("session.input_audio.mute", "session.input_audio.unmute", "response.create")),
    {"type": "response.item.create", "item": user_text("typed")["item"]},
    {"type": "response.item.create", "item": {"role": "developer", "content": "Note."}},
    {"type": "response.item.create", "item": tool_output("CALL", "out")["item"]},
    {"type": "response.item.create", "item": {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}},
]
LIVE_START = {
    "type": "session.start",
    "session": {
        "model": "gpt-live-1",
        "instructions": "Be brief.",
        "input": [{"role": "user", "content": [{"type": "input_text", "text": "hi"}]}],
        "audio": {"format": {"type": "audio/pcm", "rate": 16_000}, "output": {"voice": {"id": "v"}}},
        "delegation": _BACKEND,
        "speech_eagerness": "high",
        "client": {"data_channel": {"allowed_client_events": "all", "allowed_server_events": [{"type": "error"}]}},
    },
}
OPENINGS = [
    {"type": "session.create", "session": settings | {"model": "default", "initial_user_text": "hi"}}
    for settings in (_GA, _BETA, _DUPLEX, {"extra_body": {"auto_response": True}, "ref_audio": "data:,"})
]

_ANSWER = {"type": "response.create", "response": {"output_modalities": ["audio"], "tools": _TOOLS}}
# Events that mean something only in a state which chance seldom reaches, each after those that lead there.
STORIES = [
    [{"type": "response.cancel"}, user_text("recite 2"), _ANSWER, _TRUNCATE],
    [{"type": "response.cancel"}, user_text("call f f"), _ANSWER, tool_output("CALL", "out")],
]
