"""What each of the commands does."""

import asyncio
import base64
import contextlib
import shlex
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

import numpy as np
import orjson
import yaml

from stayline.agents.definition import AgentDefinition
from stayline.agents.names import AgentId
from stayline.agents.reader import read_definition
from stayline.client import connect
from stayline.domain.errors import StartupError
from stayline.domain.limits import MAX_LISTED_CALLS
from stayline.domain.validation import Json, printable
from stayline.files.document import JsonBody
from stayline_cli.agents.actions import AgentsApi
from stayline_cli.api import ApiError
from stayline_cli.caller import sound_files
from stayline_cli.calls import text
from stayline_cli.calls.api import CallsApi, DialApi
from stayline_cli.calls.to_scenario import scenario_of
from stayline_cli.errors import while_calling, while_writing
from stayline_cli.talk.devices import Headset, open_speaker

_POLL_S = 1.0
_PREFACE = "# Made from the call {}. The checks hold what happened: change them to what should have.\n"


async def list_calls(
    api: CallsApi,
    *,
    status: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    metadata: Mapping[str, str] | None = None,
    agent: str | None = None,
    version: int | None = None,
    outcome: Mapping[str, str] | None = None,
    limit: int = 20,
    as_json: bool = False,
) -> None:
    query: Json = {"status": status, "agent": agent, "version": version}
    for group, pairs in (("metadata", metadata), ("outcome", outcome)):
        query |= {f"{group}[{name}]": value for name, value in (pairs or {}).items()}
    query |= {
        name: max(int(at.timestamp()), 0) for name, at in (("created_after", since), ("created_before", until)) if at
    }
    calls: list[Json] = []
    page: Json = {"has_more": True, "last_id": None}
    while page["has_more"] and len(calls) < limit:
        position = {"after": page["last_id"], "limit": min(limit - len(calls), MAX_LISTED_CALLS)}
        calls += (page := await api.ask("GET", params=query | position))["data"]
    print(orjson.dumps(calls).decode() if as_json else text.list_of(calls))


async def dial(
    api: CallsApi, *, from_: str | None, idempotency_key: str | None, wait: bool, as_json: bool, **fields: object
) -> None:
    if not (idempotency_key is None or (idempotency_key.isascii() and idempotency_key.isprintable())):
        raise StartupError("An --idempotency-key is one line of ASCII.")
    headers = {} if idempotency_key is None else {"idempotency-key": idempotency_key.strip()}
    body = {name: value for name, value in (fields | {"from": from_}).items() if value is not None}
    async with contextlib.aclosing(DialApi(api.url, api.api_key)) as dialer:
        call = await dialer.ask("POST", json=body, headers=headers)
    if not (wait and as_json):
        print(orjson.dumps(call).decode() if as_json else call["id"], flush=True)
    if wait:
        while (await api.ask("GET", call["id"]))["status"] != "ended":  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)
        await show(api, call["id"], as_json)


async def show(api: CallsApi, call_id: str, as_json: bool) -> None:
    record = await api.ask("GET", call_id)
    print(orjson.dumps(record).decode() if as_json else "\n".join(text.record_of(record)))


async def hang_up(api: CallsApi, call_id: str, after_speech: bool) -> None:
    call = await api.ask("POST", call_id, "hangup", json={"after_speech": after_speech})
    print("The call has ended." if call.get("status") == "ended" else "The call is about to end.")


async def delete(api: CallsApi, call_id: str) -> None:
    print(f"Deleted {(await api.ask('DELETE', call_id))['id']}.")


async def listen(api: CallsApi, call_id: str, sound: bool) -> None:
    with contextlib.ExitStack() as devices, while_calling():
        speakers = [devices.enter_context(open_speaker()) for _ in range(2 * sound)]
        async with connect(api.url, api_key=api.api_key, call_id=call_id.strip(), audio=sound) as sideband:
            async for event in sideband:
                for line in _lines_in(event):
                    print(printable(line), flush=True)
                if speakers:
                    _play(event, *speakers)


def _lines_in(event: Json) -> Iterator[str]:
    """A spoken turn is shown once it has its words."""
    items = [event["item"]] if event["type"] == "conversation.item.done" else event.get("conversation", [])
    for item in items:
        if item["type"] != "message" or text.words_of(item) or text.has_upload(item):
            yield text.line_of(item)
    if event["type"].endswith("input_audio_transcription.completed"):
        yield f"caller: {event['transcript']}"
    elif "end_reason" in event:
        yield f"[ended: {event['end_reason']}]"


def _play(event: Json, caller: Headset, assistant: Headset) -> None:
    if event["type"] == "output_audio_buffer.cleared":
        assistant.stop_playing()
    elif speaker := {"input_audio_buffer.delta": caller, "response.output_audio.delta": assistant}.get(event["type"]):
        speaker.play(event.get("item_id", ""), base64.b64decode(event["delta"]))


async def recording(api: CallsApi, call_id: str, line: int | None, out: Path | None) -> None:
    from_ms = 0
    if line:
        lines = text.lines_of(await api.ask("GET", call_id))
        positions = (item["recording_ms"] for item in lines[line - 1 :] if item.get("recording_ms") is not None)
        if (from_ms := next(positions, -1)) < 0:
            raise StartupError(f"Nothing is recorded from line {line} on.")
    with contextlib.ExitStack() as opened:
        file, speaker = None, None if out else opened.enter_context(open_speaker())
        async for piece in api.frames(call_id, from_ms):
            frames = np.frombuffer(piece, "<i2").reshape(-1, 2)
            if out:
                (file := file or opened.enter_context(sound_files.create(out, "WAV", channels=2))).write(frames)
            elif speaker:
                speaker.play("", frames.mean(axis=1).astype("<i2").tobytes())
                await _until_played(speaker, but_ms=1000)
        if speaker:
            await _until_played(speaker, but_ms=0)


async def _until_played(speaker: Headset, *, but_ms: int) -> None:
    while speaker.unplayed_ms > but_ms:  # noqa: ASYNC110 (another thread plays it)
        await asyncio.sleep(0.02)


async def images(api: CallsApi, call_id: str, out: Path | None) -> None:
    record = await api.ask("GET", call_id)
    parts = {
        f"{line}-{number}.jpg": part
        for line, item in enumerate(text.lines_of(record), 1)
        for number, part in enumerate(text.images_of(item), 1)
    }
    if not (kept := {name: part for name, part in parts.items() if part["kept"]}):
        raise StartupError(
            "None of that call's images was kept: see --record." if parts else "That call has no images."
        )
    out = out or Path(Path(record["id"]).name)
    for name, part in kept.items():
        jpeg = await api.image(call_id, part["image_id"])
        with while_writing(out / name):
            await asyncio.to_thread(out.mkdir, parents=True, exist_ok=True)
            await asyncio.to_thread((out / name).write_bytes, jpeg)
        print(out / name)
    if len(kept) < len(parts):
        print(f"Not kept: {len(parts) - len(kept)} of {len(parts)}.")


async def scenario(api: CallsApi, call_id: str, out: Path | None) -> None:
    record = await api.ask("GET", call_id)
    out = out or Path(f"{Path(record['id']).name}.yaml")
    if await asyncio.to_thread(out.exists):
        raise StartupError(f"{out} exists: name another file with --out.")
    if record["recording"] and record["status"] == "live":
        print("The call is live, so its audio is left out.")
    if any(map(text.images_of, record["items"])):
        print("A scenario has no images, so the call's are left out.")
    has_audio, sounds = record["recording"] and record["status"] == "ended", dict[str, str]()
    for item in record["items"] if has_audio else ():
        if item.get("role") == "user" and item.get("recording_ms") is not None and item["duration_ms"]:
            frames = b"".join([piece async for piece in api.frames(call_id, item["recording_ms"], item["duration_ms"])])
            sounds[item["id"]] = f"{out.stem}-{len(sounds) + 1}.wav"
            with sound_files.create(out.with_name(sounds[item["id"]])) as file:
                file.write(np.frombuffer(frames, "<i2")[::2].copy())
    written = _PREFACE.format(printable(record["id"])) + yaml.safe_dump(
        scenario_of(record, sounds, await _agents_of(api, record)), sort_keys=False, allow_unicode=True
    )
    with while_writing(out):
        await asyncio.to_thread(out.write_text, written, "utf-8")
    print(f"Correct its checks, then run: stayline test {shlex.quote(str(out))}" + " --condition spoken" * bool(sounds))


async def _agents_of(api: CallsApi, record: Json) -> list[AgentDefinition]:
    """The versions that have had the call, the first one first. Empty if one of them is no longer stored."""
    had = (record["agent"], *record["hand_offs"]) if record.get("agent") else ()
    async with contextlib.aclosing(AgentsApi(api.url, api.api_key)) as agents:
        try:
            found = [await agents.ask("GET", str(AgentId(each["name"], each["version"] or None))) for each in had]
        except ApiError as error:
            if error.problem.code != "agent_not_found":
                raise
            print(f"{error} So the scenario may lack `variables` and `secrets`.")
            return []
    return [read_definition(JsonBody(each | {"knowledge": []}), each["name"]).definition for each in found]
