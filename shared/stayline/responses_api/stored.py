"""Reads responses from Redis, and ends those that have to stop.

A response stores only its own input and output, and the id of the one before it. So a chain takes memory in
proportion to its length.
"""

import msgspec
import orjson

from stayline.domain.errors import Problem, Refusal, SessionGoneError
from stayline.domain.limits import MAX_CHAIN_BYTES, MAX_CHAIN_RESPONSES, MAX_RESPONSE_S, MIB
from stayline.domain.validation import Json, shorten
from stayline.responses_api.items import response_of
from stayline.responses_api.request import Request
from stayline.responses_api.tokens import Tokens
from stayline.responses_api.transcript import Transcript
from stayline.store.jobs import Entries, Job, Standing
from stayline.store.redis.shards import Store

CANCELLED = "cancelled"
_FAILURES = {
    "timeout": f"The response did not end within {MAX_RESPONSE_S // 60} minutes.",
    "worker_unavailable": "No worker had room for the response in time.",
    "response_poisoned": "Three workers in a row died while they wrote this response.",
    "internal_error": "The worker failed while it wrote this response.",
}


def not_found(response_id: str) -> Refusal:
    message = f"There is no response '{shorten(response_id)}': it has expired, was deleted, or was never stored."
    return Refusal("response_not_found", message, "response_id")


def opening(request: Request, items: list[Json], transcript: Transcript) -> Entries:
    documents = {
        "request": msgspec.json.encode(request),
        "input": orjson.dumps(items),
        "previous": (request.previous_response_id or "").encode(),
    }
    return Entries(0, transcript.events, documents)


def entries_from(first: int, transcript: Transcript, documents: dict[str, bytes]) -> Entries:
    """With the last event goes the output as a later response needs it, which is without its log probabilities."""
    if transcript.has_ended:
        documents = documents | {"output": orjson.dumps([_without_logprobs(item) for item in transcript.output])}
    return Entries(first, transcript.events[first:], documents, transcript.has_ended)


def _without_logprobs(item: Json) -> Json:
    if item["type"] != "message":
        return item
    return item | {"content": [part | {"logprobs": []} for part in item["content"]]}


async def transcript_of(job: Job, standing: Standing) -> Transcript:
    transcript = Transcript()
    async for event in job.events(0, standing.events):
        transcript.replay(event)
    return transcript


async def settled(job: Job, *, hold_ms: int = 0) -> Standing:
    """Look at a job, and end it if it has to stop. Gateways do so as well as its owner, for it may have none."""
    while True:
        standing, (usage,) = await job.look("usage", hold_ms=hold_ms)
        if standing.closed or not standing.stop:
            return standing
        transcript, tokens = await transcript_of(job, standing), msgspec.json.decode(usage or b"{}", type=Tokens)
        if standing.stop == CANCELLED:
            transcript.end("cancelled", tokens)
        else:
            transcript.end("failed", tokens, problem=Problem(standing.stop, _FAILURES[standing.stop], "server_error"))
        await job.conclude(standing.model, entries_from(standing.events, transcript, {}))


async def response_now(job: Job, standing: Standing) -> Json:
    if not standing.closed:
        return (await transcript_of(job, standing)).response
    (last,) = [event async for event in job.events(standing.events - 1, 1)]
    return dict(orjson.loads(last.data)["response"])


async def earlier_items(store: Store, tenant: str, request: Request, *, keep_ms: int = 0) -> list[Json]:
    """The items of the responses that a request goes on from, oldest first. Each is kept for `keep_ms` at least."""
    links: list[list[Json]] = []
    response_id, size = request.previous_response_id, 0
    while response_id:
        items, stored_size, response_id = await _link(store, tenant, response_id, keep_ms)
        if (size := size + stored_size) > MAX_CHAIN_BYTES or len(links) == MAX_CHAIN_RESPONSES:
            if request.truncation == "auto":
                return _from_a_user_turn([item for link in reversed(links) for item in link])
            message = f"A chain may have {MAX_CHAIN_RESPONSES} responses and {MAX_CHAIN_BYTES // MIB} MiB."
            raise Refusal("context_length_exceeded", f"{message} Set 'truncation' to 'auto'.", "previous_response_id")
        links.append(items)
    return [item for link in reversed(links) for item in link]


def _from_a_user_turn(items: list[Json]) -> list[Json]:
    """An output must not come without its call."""
    return next((items[index:] for index, item in enumerate(items) if item.get("role") == "user"), [])


async def _link(store: Store, tenant: str, response_id: str, keep_ms: int) -> tuple[list[Json], int, str]:
    """A response's own items, their size in Redis, and the id of the response before it."""
    try:
        job = Job.find(store, response_id, tenant)
        standing, (own, output, previous) = await job.look("input", "output", "previous", keep_ms=keep_ms)
    except SessionGoneError:
        raise not_found(response_id) from None
    if not standing.listed:
        raise not_found(response_id)
    if not standing.closed:
        raise Refusal("invalid_value", f"The response '{response_id}' has not ended yet.", "previous_response_id")
    return orjson.loads(own) + orjson.loads(output), len(own) + len(output), previous.decode()


async def dereferenced(store: Store, tenant: str, items: list[Json]) -> list[Json]:
    """Put a copy of the stored item in the place of each `item_reference`."""
    wanted = [item["id"] for item in items if item["type"] == "item_reference"]
    if len(wanted) != len(unique := set(wanted)):
        raise Refusal("invalid_value", "An item is referred to twice.", "input")
    found: dict[str, Json] = {}
    size = 0
    for response_id in dict.fromkeys(map(response_of, wanted)):
        try:
            held, stored_size, _ = await _link(store, tenant, response_id, 0)
        except Refusal:
            continue
        found |= {item["id"]: item for item in held if item["id"] in unique}
        if (size := size + stored_size) > MAX_CHAIN_BYTES:
            raise Refusal("invalid_value", f"References may lead to {MAX_CHAIN_BYTES // MIB} MiB.", "input")
    if absent := unique - found.keys():
        raise Refusal("item_not_found", f"There is no stored item '{shorten(min(absent))}'.", "input")
    return [found[item["id"]] if item["type"] == "item_reference" else item for item in items]
