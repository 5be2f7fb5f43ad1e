"""Records as a worker leaves them: in memory, or committed to a real Redis."""

import asyncio

import msgspec
from msgspec.structs import replace

from stayline.audio import SAMPLES_PER_MS
from stayline.domain.events import Usage
from stayline.domain.items import Audio, FunctionCall, FunctionOutput, MessageItem, Text, pack_item
from stayline.domain.record_events import (
    CallerSpoke,
    Incident,
    ItemBegan,
    Milestone,
    Played,
    ResponseEnded,
    pack,
)
from stayline.store.calls import exports
from stayline.store.calls.attachment import Attachment
from stayline.store.calls.commit import Commit, Upkeep
from stayline.store.calls.exports import ExportTask
from stayline.store.calls.outcomes import count_call
from stayline.store.calls.records import Contents, RecordHeader, RecordPlan, StoredRecord
from stayline.store.pool import Pool
from stayline.store.redis.keys import PoolId, order_at
from stayline.store.redis.shards import open_store
from stayline_gateway.records.outcomes import totals
from stayline_gateway.records.outcomes.facts import CallFacts
from stayline_gateway.records.outcomes.result import CallOutcome, OutcomePlan

CARD = "4242424242424242"
# 2026-09-21 at 14:13:20 UTC.
BEGAN_S = 1_790_000_000
TTL_MS = 60_000


def call_id_at(unix_s, number=0):
    return f"sess_00{order_at(unix_s)}{number:011x}"


CALL_ID = call_id_at(BEGAN_S)
HEADER = RecordHeader(
    tenant="acme",
    model="echo",
    dialect="realtime",
    metadata='{"ticket":"7"}',
    ended=True,
    connected=False,
    end_reason="hangup",
    now=BEGAN_S * 1000 + 60_000,
    created_at=BEGAN_S * 1000,
    last_at=BEGAN_S * 1000 + 9500,
    ended_at=BEGAN_S * 1000 + 9500,
    lapses_at=BEGAN_S * 1000 + 70_000,
    max_backlog=0,
    archived=0,
    lacks_events=0,
    lacks_sound=0,
)


def samples(ms):
    return ms * SAMPLES_PER_MS


def typed(item_id, text, role="user"):
    return MessageItem(item_id, role, (Text(text),))


def spoken(item_id, transcript):
    return MessageItem(item_id, "user", (Audio(transcript),))


def reply(item_id, transcript, duration_ms, heard_ms=None):
    heard = None if heard_ms is None else samples(heard_ms)
    return MessageItem(item_id, "assistant", (Audio(transcript, ((samples(duration_ms), len(transcript)),), heard),))


def began(at_ms, response_id):
    return Milestone(at_ms, "response_began", response_id)


def ended(at_ms, response_id, status="completed", reason=None, *, usage=(0, 0), out_of_band=False):
    return ResponseEnded(at_ms, response_id, status, reason, Usage(*usage), out_of_band)


def packed(items):
    previous_ids = [None, *(item.id for item in items)]
    return {item.id: pack_item(item, previous) for item, previous in zip(items, previous_ids, strict=False)}


def contents_of(events=(), items=(), config=None, **header):
    stored_config = msgspec.json.encode(config) if config else b""
    stored_events = [pack(events)] if events else []
    return Contents(replace(HEADER, **header), stored_config, list(packed(items).values()), stored_events)


AGENT = '{"name":"desk","version":3}'


def agent_call(items, schema=None, tools=None, events=(), config=None, **header):
    """The contents of a call to an agent with that `outcome`, and with tools of those names and descriptions."""
    plan = msgspec.json.encode(OutcomePlan(schema, tools or {}))
    return replace(contents_of(events, items, config, agent=AGENT, **header), outcome_plan=plan)


def turns(*waits_ms):
    """The events and the items of typed turns that are answered after so long."""
    events, items = [], []
    for number, wait_ms in enumerate(waits_ms):
        events += [ItemBegan(0, f"q{number}"), began(0, f"r{number}"), ItemBegan(wait_ms, f"a{number}", f"r{number}")]
        items += [typed(f"q{number}", "Well?"), typed(f"a{number}", "Yes.", "assistant")]
    return events, items


def counts_for(values, waits_ms=(800,), events=(), items=(), **header):
    """What a call with that outcome adds to its agent's totals. Its tool, if it calls any, is `book`."""
    schema = {"properties": {name: {"enum": [value]} for name, value in (values or {}).items()}}
    timed, said = turns(*waits_ms)
    facts = CallFacts(agent_call([*said, *items], schema, {"book": ""}, [*timed, *events], **header))
    outcome = CallOutcome("completed", values=values) if values else CallOutcome("skipped", "no_speech")
    return totals.counts_of(facts) | totals.outcome_counts_of(outcome, schema)


async def add_to_totals(redis, calls):
    """Count calls, each given as its `Series` and its counts, without making them."""
    async with open_store(redis.url) as store:
        for first in range(0, len(calls), 500):
            batch, pipeline = calls[first : first + 500], redis.client.pipeline()
            records = [StoredRecord(store.shards[0], call_id_at(BEGAN_S, number)) for number in range(len(batch))]
            for record in records:
                pipeline.hset(record.keys["record"], "tenant", "")
            pipeline.execute()
            await asyncio.gather(*(count_call(record, *call) for record, call in zip(records, batch, strict=True)))
            redis.client.delete(*(record.keys["record"] for record in records))


# One spoken turn, in which the model calls a function and then speaks for two seconds.
WEATHER_ITEMS = [
    spoken("asked", "Weather in Oslo?"),
    FunctionCall("call", "call_1", "weather", '{"city":"Oslo"}', "r1"),
    FunctionOutput("output", "call_1", "sunny"),
    reply("reply", "It is sunny.", 2000),
]
WEATHER_EVENTS = [
    Incident(5, "assigned", "w1"),
    Incident(10, "connected", "g1"),
    ItemBegan(2000, "asked"),
    CallerSpoke(2000, "asked", duration_ms=1500, silence_ms=500, position=samples(500)),
    began(2010, "r1"),
    Milestone(2100, "recognized", "asked"),
    Milestone(2300, "first_token", "r1"),
    ItemBegan(2400, "call", "r1"),
    ended(2450, "r1", usage=(10, 2)),
    ItemBegan(3000, "output"),
    began(3010, "r2"),
    Milestone(3200, "first_token", "r2"),
    ItemBegan(3210, "reply", "r2"),
    Milestone(3350, "first_audio", "r2"),
    Played(3350, "reply", 0, samples(3350)),
    ended(3600, "r2", usage=(20, 5, 8)),
]


class StoredCall:
    """A call in Redis, written by the operations that a gateway and a worker use."""

    def __init__(self, shard, redis):
        self._shard, self._redis, self._commits = shard, redis, 0

    async def open(self, *kinds, tenant="acme", call_id=None, **plan):
        attachment = Attachment.new(self._shard, "echo", call_id)
        record = RecordPlan(TTL_MS, exports=kinds, **plan)
        await attachment.create(tenant=tenant, token_hash="h", dialect="realtime", record=record)
        pool = Pool(self._shard, PoolId("echo"), "w1")
        await pool.renew(lease_ms=TTL_MS, offer_ms=TTL_MS)
        self.id, self.record = attachment.session_id, StoredRecord(self._shard, attachment.session_id)
        self._owner, _ = await pool.claim(self.id)
        return await self.commit()

    async def commit(self, events=(), items=(), sounds=(), config=None, **upkeep):
        self._commits += 1
        kept = Upkeep([0], items=packed(items), record_events=pack(events), sound=pack(sounds), **upkeep)
        documents = {"config": msgspec.json.encode(config)} if config else {}
        await self._owner.commit(Commit(0, self._commits, 0, [], 0, documents, 0, kept), ttl_ms=TTL_MS)
        return self

    async def end(self, *, ago_s=0):
        await self.commit(closes=True, end_reason="hangup")
        self._redis.hincrby(self.record.keys["record"], "ended_at", -ago_s * 1000)
        return self

    async def export(self, exporter):
        """Make one attempt now. Return the seconds by which the next is put off, or None if there will be none."""
        waits = []

        class NotingTask(ExportTask):
            async def put_off(self, wait_s, **options):
                waits.append(wait_s)
                await super().put_off(wait_s, **options)

        queue = self._shard.keys.exports(exporter.KIND)
        self._redis.zadd(queue, {self.id: 0}, xx=True)
        assert self.id in await exports.due(self._shard, exporter.KIND, 100)
        await exporter.perform(NotingTask(self.record, exporter.KIND))
        assert (self._redis.zscore(queue, self.id) is not None) == bool(waits)
        return waits[0] if waits else None


# A model that is slow to begin, and is covered for by a holding phrase.
HELD_ITEMS = [typed("reply", "One moment. Yes.", "assistant")]
HELD_EVENTS = [began(0, "r1"), ItemBegan(2010, "reply", "r1"), Milestone(2050, "first_audio", "r1")]
HELD_EVENTS += [Milestone(5000, "first_token", "r1"), ended(5200, "r1")]
