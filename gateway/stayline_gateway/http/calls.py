"""The routes under /v1/realtime/calls, by which a tenant's backend lists, reads, ends and deletes its calls."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import Response
from fastapi.responses import StreamingResponse
from msgspec import Meta, Struct

from stayline.domain import commands
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import CallError, Problem, Refusal, SessionGoneError
from stayline.domain.limits import MAX_LISTED_CALLS
from stayline.domain.validation import Json, validate
from stayline.hang_up import hang_up
from stayline.store.calls.phone_calls import PhoneCall
from stayline.store.calls.sidebands import send_input
from stayline.store.overview import shard_holding
from stayline.store.redis.keys import order_at, order_of, shard_of
from stayline_gateway.http.errors import error_response
from stayline_gateway.http.routing import LAST_UNIX_S, REQUEST_WAIT_S, Api, ApiRequest, UnixTime, parse_query
from stayline_gateway.records.archive import RECORDING, ArchiveError, folder_of
from stayline_gateway.records.outcomes.result import OutcomeStatus
from stayline_gateway.records.outcomes.totals import as_text
from stayline_gateway.records.repository import CallRepository, Search
from stayline_gateway.store_errors import NO_SUCH_CALL

log = logging.getLogger(__name__)

_NOT_RECORDED = Problem("recording_not_found", "This call was not recorded: see --record.")
_NOT_KEPT = Problem("image_not_found", "This call has no such image, or it was not kept: see --record.")
_NOT_ENDED = Problem("call_in_progress", "A call has its recording once it has ended.")
_ENDED = Problem("call_ended", "The call has ended.")
_NOT_READY = Problem("recording_not_ready", "The recording is not in the archive yet: try again.", "server_error")
# How long a request waits for a worker to end a call, and for the recording of a call that has just ended.
_HANGUP_WAIT_S, _RECORDING_WAIT_S, _POLL_S = 3.0, REQUEST_WAIT_S - 2, 0.05
_DECLINED = 603
# An image is a caller's own bytes: no browser may take it for a page, and no cache may keep it past a deletion.
_IMAGE_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
}


class _Query(Struct, forbid_unknown_fields=True):
    """A filter that is misspelt must not pass for none."""

    limit: Annotated[int, Meta(ge=1, le=MAX_LISTED_CALLS)] = 20
    after: str | None = None
    order: Literal["desc"] = "desc"
    status: Literal["live", "ended"] | None = None
    created_after: UnixTime = 0
    created_before: UnixTime = LAST_UNIX_S
    agent: str | None = None
    version: Annotated[int, Meta(ge=1)] | None = None
    outcome_status: OutcomeStatus | None = None


class _HangUp(Struct, forbid_unknown_fields=True):
    after_speech: bool = False


def mount(api: Api, repository: CallRepository) -> None:
    call = "/v1/realtime/calls/{call_id}"
    routes: list[tuple[str, str, _Route]] = [
        ("GET", "/v1/realtime/calls", _list),
        ("GET", call, _retrieve),
        ("DELETE", call, _delete),
        ("GET", f"{call}/recording", _recording),
        ("GET", call + "/images/{image_id}", _image),
        ("POST", f"{call}/recording/pause", partial(_pause, True)),
        ("POST", f"{call}/recording/resume", partial(_pause, False)),
        ("POST", f"{call}/hangup", _hang_up),
        ("POST", "/v1/live/sessions/{call_id}/hangup", _hang_up),
    ]
    for method, path, route in routes:
        api.add(method, path, partial(_serve, route, repository), with_body=route is _hang_up)


_Route = Callable[[CallRepository, ApiRequest, str], Awaitable[Response | Json]]


async def _serve(route: _Route, repository: CallRepository, request: ApiRequest) -> Response | Json:
    try:
        return await route(repository, request, request.http.path_params.get("call_id", ""))
    except ArchiveError as error:
        log.warning("The archive has failed a request: %s", error.cause)
        raise


async def _list(repository: CallRepository, request: ApiRequest, _: str) -> Json:
    given = {name: value for name, value in request.http.query_params.items() if value or name.endswith("]")}
    metadata, outcome = _take_pairs(given, "metadata"), _take_pairs(given, "outcome")
    query = parse_query(given, _Query)
    if query.version and not query.agent:
        raise Refusal("invalid_value", "'version' needs an 'agent'.", "version")
    if query.after and shard_of(query.after) is None:
        raise Refusal("invalid_value", "'after' is the id of a call.", "after")

    def matches(call: Json) -> bool:
        agent, values = call.get("agent", {}), call.get("outcome") or {}
        return (
            query.status in (None, call["status"])
            and metadata.items() <= call["metadata"].items()
            and query.agent in (None, agent.get("name"))
            and query.version in (None, agent.get("version"))
            and query.outcome_status in (None, call.get("outcome_status"))
            and all(name in values and _has(values[name], text) for name, text in outcome.items())
        )

    before = min([order_at(query.created_before), *([order_of(query.after)] if query.after else [])])
    search = Search(order_at(query.created_after), before, query.limit, query.status == "live", matches)
    request.surcharge(
        query.limit // 10
        + 10 * bool(metadata or outcome or query.agent or query.outcome_status or query.status == "ended")
    )
    calls, go_on_after = await repository.search(request.tenant, search)
    first_id, last_id = (calls[0]["id"], calls[-1]["id"]) if calls else (None, None)
    ends = {"first_id": first_id, "last_id": go_on_after or last_id}
    return {"object": "list", "data": calls, **ends, "has_more": go_on_after is not None}


def _take_pairs(given: dict[str, str], group: str) -> dict[str, str]:
    """Remove the parameters `group[KEY]`, and return their values by key."""
    return {match[1]: given.pop(name) for name in list(given) if (match := re.fullmatch(rf"{group}\[(.*)\]", name))}


def _has(value: object, text: str) -> bool:
    return text in map(as_text, value if isinstance(value, list) else [value])


async def _retrieve(repository: CallRepository, request: ApiRequest, call_id: str) -> Response:
    if (record := await repository.record(request.tenant, call_id)) is None:
        raise CallError(NO_SUCH_CALL)
    request.surcharge(len(record) // 65_536)
    return Response(record, media_type="application/json")


async def _image(repository: CallRepository, request: ApiRequest, call_id: str) -> Response:
    image_id = request.http.path_params["image_id"]
    if (jpeg := await repository.image(request.tenant, call_id, image_id)) is None:
        raise CallError(_NOT_KEPT if await repository.summary(request.tenant, call_id) else NO_SUCH_CALL)
    request.surcharge(len(jpeg) // 65_536)
    headers = _IMAGE_HEADERS | {"content-disposition": f'inline; filename="{image_id}.jpg"'}
    return Response(jpeg, headers=headers, media_type="image/jpeg")


async def _delete(repository: CallRepository, request: ApiRequest, call_id: str) -> Json:
    await repository.delete(request.tenant, call_id)
    return {"id": call_id, "object": "realtime.call.deleted", "deleted": True}


async def _hang_up(repository: CallRepository, request: ApiRequest, call_id: str) -> Json:
    """A hang-up is safe to repeat. Once it is answered, the call will end, even if no worker is there now."""
    after_speech, store, is_known = validate(request.body, _HangUp).after_speech, repository.store, False
    with contextlib.suppress(SessionGoneError):  # A phone call that still rings has no session.
        if is_known := (await (phone_call := PhoneCall.of_call(store, call_id)).read()).tenant in request.tenant.ids:
            await phone_call.settle("ended", _DECLINED)
    wait_s = 0 if after_speech else _HANGUP_WAIT_S
    is_known |= await hang_up(store, request.tenant.ids, call_id, EndReason(), after_speech=after_speech, wait_s=wait_s)
    summary = await repository.summary(request.tenant, call_id)
    if not (summary or is_known):
        raise CallError(NO_SUCH_CALL)
    return summary or {"id": call_id, "object": "realtime.call"}  # A phone call that only rang has no record.


async def _pause(is_paused: bool, repository: CallRepository, request: ApiRequest, call_id: str) -> Json:
    """A pause or a resume is safe to repeat, and holds for all of the caller's audio that comes after its answer."""
    if (call := await repository.summary(request.tenant, call_id)) is None:
        raise CallError(NO_SUCH_CALL)
    if not call["recording"]:
        raise CallError(_NOT_RECORDED)
    command = commands.pack(commands.PauseRecording(is_paused, sideband=commands.WITHOUT_CONNECTION))
    try:
        await send_input(shard_holding(repository.store, call_id), call_id, command)
    except SessionGoneError:
        raise CallError(_ENDED) from None
    return {"id": call_id, "object": "realtime.call.recording", "paused": is_paused}


async def _recording(repository: CallRepository, request: ApiRequest, call_id: str) -> Response:
    give_up_at = time.monotonic() + _RECORDING_WAIT_S
    while True:
        if (call := await repository.summary(request.tenant, call_id)) is None:
            raise CallError(NO_SUCH_CALL)
        if not (call["recording"] and repository.archive):
            raise CallError(_NOT_RECORDED)
        if call["status"] == "live":
            raise CallError(_NOT_ENDED)
        if call["recording"]["status"] == "ready":
            break
        if time.monotonic() > give_up_at:
            return error_response(_NOT_READY, {"retry-after": "5"})
        await asyncio.sleep(2 * _POLL_S)
    for path in (f"{folder_of(name, call_id)}/{RECORDING}" for name in request.tenant.ids):
        if (size := await repository.archive.size_of(path)) is not None:
            break
    else:
        raise CallError(_NOT_RECORDED)
    headers = {"accept-ranges": "bytes", "content-disposition": f'attachment; filename="{call_id}.wav"'}
    first, end = asked = _range_of(request.http.headers.get("range", ""), size) or (0, size)
    if first >= end:
        problem = Problem("invalid_range", f"The recording has {size} bytes.")
        return error_response(problem, {"content-range": f"bytes */{size}"})
    if is_part := asked != (0, size):
        headers["content-range"] = f"bytes {first}-{end - 1}/{size}"
    pieces = _until_failure(repository.archive.read_stream(path, first, end))
    return StreamingResponse(
        pieces, 206 if is_part else 200, headers | {"content-length": str(end - first)}, "audio/wav"
    )


def _range_of(header: str, size: int) -> tuple[int, int] | None:
    """One range of bytes. HTTP lets a server answer any other kind with the whole."""
    if not (match := re.fullmatch(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", header.strip(), re.ASCII)):
        return None
    return (max(size - int(match[3]), 0), size) if match[3] else (int(match[1]), min(int(match[2] or size) + 1, size))


async def _until_failure(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The client then finds the body shorter than its stated length."""
    try:
        async for piece in pieces:
            yield piece
    except ArchiveError as error:
        log.warning("The archive has failed in the middle of a recording: %s", error.cause)
