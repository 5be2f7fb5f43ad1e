"""Makes a scenario of a call's record: the same agent, the same lines, and checks for what then happened."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import orjson

from stayline.agents.definition import AgentDefinition
from stayline.domain.agents import HAND_OFF_PREFIX, NOT_MADE
from stayline.domain.errors import StartupError
from stayline.domain.limits import MAX_CANNED_RESULTS, MAX_SPEECH_CHARS
from stayline.domain.validation import Json
from stayline.language.stock_phrases import BY_LANGUAGE
from stayline_cli.calls.text import images_of, words_of

_KEPT = (
    "instructions",
    "tool_choice",
    "parallel_tool_calls",
    "check_arguments",
    "holding_phrase",
    "apology",
    "languages",
)
# How much of a reply makes a check, when no tool does.
_CHECKED_WORDS = 6


def scenario_of(record: Json, sounds: Mapping[str, str], agents: Sequence[AgentDefinition] = ()) -> Json:
    """`sounds` has the file of each spoken item whose audio there is. `agents` are the call's, if still stored."""
    messages = [item for item in record["items"] if item.get("role") in ("user", "assistant")]
    greets = bool(messages) and messages[0]["role"] == "assistant"
    # A message of images alone would hide from the next line that it has interrupted the reply before.
    messages = [item for item in messages if item["content"] != images_of(item) or not item["content"]]
    calls = [item for item in record["items"] if item["type"] == "function_call" and item["response_id"]]
    lines = [
        _line(item, before, sounds.get(item["id"]))
        for before, item in zip([Json(), *messages], messages, strict=False)
        if item["role"] == "user"
    ]
    if not (any(lines) or greets):
        raise StartupError("Nothing was said on that call.")
    script = {"caller": [line for line in lines if line], "max_turns": min(max(len(lines) + 1, 12), 200)}
    if record.get("agent"):
        return _of_agents_call(record, agents, script, messages)
    session = _session(record, calls)
    checks = _call_checks(session.get("tools", ()), calls) or [_reply_check(session, messages)]
    return {"session": session, **({"greeting": True} if greets else {}), **script, "expect": checks}


def _of_agents_call(record: Json, agents: Sequence[AgentDefinition], script: Json, messages: list[Json]) -> Json:
    """The record has no variables and no secret parameters, so those that the call needs get stand-ins."""
    session, names = record["session"] or {}, [each["name"] for each in (record["agent"], *record["hand_offs"])]
    calls = [item for item in record["items"] if _is_made_by_agent(item, names)]
    results: dict[str, list[Any]] = {}
    for call in (call for call in calls if call["output"] is not None or call.get("error")):
        results.setdefault(call["name"], []).append(_result_of(call))
    own_tools = [{"type": "function", **msgspec.to_builtins(t)} for each in agents for t in each.settings.tools or ()]
    tools = {call["name"]: {"type": "function", "name": call["name"]} for call in calls}
    checks = _call_checks((tools | {tool["name"]: tool for tool in own_tools}).values(), calls)
    checks += [{"handed_off": name} for name in dict.fromkeys(names[1:])]
    choices = ((agents[0].agent.outcome if agents else None) or {}).get("properties", {})
    # A field of free text is never written twice in the same words.
    if outcome := {key: value for key, value in (record["outcome"] or {}).items() if "enum" in choices.get(key, {})}:
        checks.append({"outcome": outcome})
    secrets = (secret for each in agents for rules in each.agent.tools.values() for secret in rules.secrets)
    setup = {
        "agent": names[0],
        "now": _clock(record, session.get("clock") or {})["now"],
        "variables": {name: name for each in agents for name, value in each.variables.items() if value is None},
        "metadata": {name: value for name, value in record["metadata"].items() if name != "test"},
        "secrets": {secret.name: "0" * secret.min_digits for secret in secrets},
        "results_in_turn": {name: each[:MAX_CANNED_RESULTS] for name, each in results.items()},
    }
    given = {name: value for name, value in setup.items() if value}
    return given | script | {"expect": checks or [_reply_check(session, messages)]}


def _is_made_by_agent(item: Json, agent_names: Sequence[str]) -> bool:
    """Whether it is a call of one of the agents' own tools, which no gate has refused."""
    if item["type"] == "function_call":
        return bool(item["response_id"])
    if item["type"] != "mcp_call" or item["server_label"] not in agent_names:
        return False
    return not (item["name"].startswith(HAND_OFF_PREFIX) or _error_of(item).startswith(NOT_MADE))


def _error_of(call: Json) -> str:
    return str((call.get("error") or {}).get("message", ""))


def _result_of(call: Json) -> Any:
    """None for a backend that did not answer."""
    if call["output"] is not None:
        return _as_value(call["output"])
    return {"error": error} if (error := _error_of(call)).startswith("HTTP") else None


def _clock(record: Json, clock: Json) -> Json:
    """Stopped at the call's start, so that "tomorrow" stays the same day."""
    began = datetime.fromtimestamp(record["created_at"], ZoneInfo(clock["time_zone"]) if "time_zone" in clock else UTC)
    return {"now": f"{began:%Y-%m-%dT%H:%M}"} | clock


def _session(record: Json, calls: list[Json]) -> Json:
    had = record["session"] or {}
    session = {name: had[name] for name in _KEPT if had.get(name) not in (None, "", "auto", True)}
    if clock := had.get("clock"):
        session["clock"] = _clock(record, clock)
    hearing = had.get("audio", {}).get("input", {})
    hints = {name: value for name, value in (hearing.get("transcription") or {}).items() if value and name != "model"}
    if settings := {
        name: value
        for name, value in (("transcription", hints), ("turn_detection", hearing.get("turn_detection")))
        if value
    }:
        session["audio"] = {"input": settings}
    results = {call["name"]: _as_value(call["output"]) for call in reversed(calls) if call["output"] is not None}
    tools = [
        tool | {"result": results.get(tool["name"], {})} if tool["type"] == "function" else tool
        for tool in had.get("tools", ())
    ]
    return session | ({"tools": tools} if tools else {})


def _line(item: Json, before: Json, sound: str | None) -> Json:
    """Empty for a turn without words or sound."""
    words = re.sub(r"(?i)\[(\s*pause)", r"(\1", words_of(item).strip())
    if len(words) > MAX_SPEECH_CHARS:
        raise StartupError(
            f"A line of a scenario holds {MAX_SPEECH_CHARS} characters, and one of this call has {len(words)}."
        )
    is_spoken = any(part["type"] == "input_audio" for part in item["content"])
    line = {name: value for name, value in (("say" if is_spoken else "type", words), ("sound", sound)) if value}
    return line | {"interrupt": min(before["duration_ms"] / 1000, 600)} if line and before.get("interrupted") else line


def _call_checks(tools: Iterable[Json], calls: list[Json]) -> list[Json]:
    checks: list[Json] = []
    for tool in (tool for tool in tools if tool["type"] == "function"):
        made = Counter(call["arguments"] for call in calls if call["name"] == tool["name"])
        known = (tool.get("parameters") or {}).get("properties")
        for arguments in made:
            given = value if isinstance(value := _as_value(arguments), dict) else {}
            given = {name: value for name, value in given.items() if known is None or name in known}
            checks.append({"called": tool["name"], "with": given, "times": made.total()})
        checks += [] if made else [{"never_called": tool["name"]}]
    return checks


def _reply_check(session: Json, messages: list[Json]) -> Json:
    replies = [_own_words(item, session) for item in messages if item["role"] == "assistant"]
    last = next((words for words in reversed(replies) if words), None)
    return {"says": " ".join(last[:_CHECKED_WORDS])} if last else {"first_audio_within": 5}


def _own_words(reply: Json, session: Json) -> list[str]:
    """Without holding phrases, which the agent does not say when it is quicker."""
    holding = session.get("holding_phrase")
    phrases = [holding["text"]] if holding else [stock.holding for stock in BY_LANGUAGE.values()]
    return re.sub("|".join(map(re.escape, phrases)), "", reply.get("said") or words_of(reply)).split()


def _as_value(text: str) -> Any:
    with contextlib.suppress(ValueError):
        if isinstance(value := orjson.loads(text), dict | list):
            return value
    return text
