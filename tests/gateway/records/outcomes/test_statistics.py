"""What calls add to their agent's totals on a real Redis, and the figures that are read from those."""

import asyncio
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from stayline.domain.errors import Refusal
from stayline.domain.items import ServerCall
from stayline.domain.record_events import Incident
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.records import statistics as module
from stayline_gateway.records.outcomes import totals
from stayline_gateway.records.outcomes.facts import CallFacts
from stayline_gateway.records.outcomes.result import CallOutcome, OutcomePlan
from stayline_gateway.records.repository import CallRepository
from stayline_gateway.records.statistics import StatisticsQuery, statistics
from tests.gateway.records.calls import agent_call, call_id_at, turns

pytestmark = pytest.mark.store

ACME, DAY_S, NOW = Tenant("acme", key_ids=("oldkey",)), 86_400, int(time.time())
FIELDS = {"result": {"enum": ["booked", "informed"]}, "happy": {"type": "boolean"}, "name": {"type": "string"}}
PLAN = OutcomePlan({"properties": FIELDS | {"tags": {"type": "array", "items": {"enum": ["a", "b"]}}}}, {"book": ""})
BOOKED = CallOutcome("completed", values={"result": "booked", "happy": True, "name": "Okafor", "tags": ["a", "a"]})


def query(since=NOW - 3 * DAY_S, until=None, bucket="day", zone="UTC", test_calls="exclude"):
    """`NOW` is when the tests were collected, and another hour may have begun since."""
    until = until or int(time.time()) + 60
    return StatisticsQuery("desk", since, until, bucket, ZoneInfo(zone), test_calls)


@pytest.fixture
def ended_call(open_call):
    async def make(version=1, events=(), items=(), reason="hangup", **more):
        agent = msgspec.json.encode({"name": "desk", "version": version})
        call = await open_call("outcome", agent=agent, outcome_plan=msgspec.json.encode(PLAN), **more)
        return (await call.commit(events, items, closes=True, end_reason=reason)).record

    return make


async def test_each_figure_of_a_call_is_counted_once_and_none_of_its_words(ended_call, store, redis):
    events, items = turns(1000)
    events += [Incident(1, "hand_off", "billing/2"), Incident(2, "fallback", "book")]
    items += [ServerCall(name, "desk", name, "{}", error="Down.") for name in ("book", "made_up")]
    record = await ended_call(1, events, [*items, ServerCall("ok", "desk", "book", "{}", "{}")], "agent_transferred")
    await asyncio.gather(totals.settle(record, BOOKED), totals.settle(record, BOOKED))
    await totals.settle(record, CallOutcome("failed", "timeout"))
    assert CallOutcome.of(await record.header()) == BOOKED
    await totals.count_call(broken := await ended_call(reason="internal_error"), await CallFacts.read(broken))
    total = (await statistics(store, ACME, query()))["total"]
    assert total.pop("duration_ms") >= 0
    assert total == {
        "calls": 2,
        "failed_calls": 1,
        "transfers": 1,
        "hand_offs": 1,
        "fallbacks": 1,
        "tool_calls": 3,
        "tool_failures": 2,
        "tool_failures_by_tool": {"book": 1, "other": 1},
        "end_reasons": {"agent_transferred": 1, "internal_error": 1},
        "hand_offs_by_agent": {"billing": 1},
        "outcome_statuses": {"completed": 1, "pending": 1},
        "outcomes": {"result": {"booked": 1}, "happy": {"true": 1}, "tags": {"a": 1}},
        "wait_ms": {"turns": 1, "p50": pytest.approx(1000, rel=0.025), "p95": pytest.approx(1000, rel=0.025)},
    }
    assert b"Okafor" not in b"".join(
        value for key in redis.client.keys("*totals*") for value in redis.client.hvals(key)
    )


async def test_calls_are_told_apart_by_version_time_tenant_and_being_tests(ended_call, store):
    two_days_ago, test = call_id_at(NOW - 2 * DAY_S), b'{"test":"true"}'
    calls = [{"call_id": two_days_ago}, {"version": 2}, {"version": 2, "tenant": "oldkey"}, {"tenant": "beta"}]
    for more in [*calls, {"version": 3, "metadata": test}, {"call_id": call_id_at(NOW - 9 * DAY_S)}]:
        await totals.settle(await ended_call(**more), BOOKED)

    async def calls_by_version(**given):
        found = await statistics(store, ACME, query(**given))
        assert sum(each["calls"] for each in found["buckets"]) == found["total"]["calls"]
        return {each["version"]: each["total"]["calls"] for each in found["versions"]}

    assert await calls_by_version() == {1: 1, 2: 2}
    assert await calls_by_version(test_calls="only") == {3: 1}
    assert await calls_by_version(test_calls="include", since=NOW - 10 * DAY_S, bucket="hour") == {1: 2, 2: 2, 3: 1}
    found = await statistics(store, ACME, query())
    assert [each["calls"] for each in found["buckets"][:3]] == [0, 1, 0]
    assert [each["start"] for each in found["versions"][0]["buckets"]] == [(NOW // DAY_S - 2) * DAY_S]
    assert await statistics(store, Tenant("other"), query()) is None


async def test_a_call_that_is_deleted_before_its_outcome_is_still_counted(ended_call, store):
    await CallRepository(store, None).delete(ACME, (await ended_call()).id)
    total = (await statistics(store, ACME, query()))["total"]
    assert (total["calls"], total["outcome_statuses"]) == (1, {"skipped": 1})


def test_the_waits_percentiles_are_within_their_step():
    events, items = turns(*range(20, 4020, 20))
    waits = totals.figures_of(totals.counts_of(CallFacts(agent_call(items, events=events))))["wait_ms"]
    assert waits == {"turns": 200, "p50": pytest.approx(2000, rel=0.025), "p95": pytest.approx(3800, rel=0.025)}


class TestBuckets:
    @pytest.fixture(autouse=True)
    def any_year(self, monkeypatch):
        monkeypatch.setattr(module, "STATISTICS_DAYS", 100_000)

    def edges(self, since, until, zone, bucket="day"):
        times = (
            int(datetime.fromisoformat(each).replace(tzinfo=ZoneInfo(zone)).timestamp()) for each in (since, until)
        )
        edges = query(*times, bucket, zone).edges()
        return [f"{datetime.fromtimestamp(each, ZoneInfo(zone)):%a %d %H:%M}" for each in edges]

    def test_days_begin_at_midnight_also_when_the_clocks_change(self):
        found = self.edges("2026-10-24 15:00", "2026-10-26 00:00", "Europe/Berlin")
        assert found == ["Sat 24 00:00", "Sun 25 00:00", "Mon 26 00:00"]

    def test_weeks_begin_on_monday(self):
        assert self.edges("2026-10-24", "2026-10-27", "UTC", "week") == ["Mon 19 00:00", "Mon 26 00:00", "Mon 02 00:00"]

    def test_a_day_that_begins_in_mid_hour_begins_with_that_hour(self):
        assert self.edges("2026-10-24 10:00", "2026-10-24 11:00", "Asia/Kolkata") == ["Fri 23 23:30", "Sat 24 23:30"]


@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"since": NOW - 401 * DAY_S}, "created_after"),
        ({"since": NOW, "until": NOW}, "created_before"),
        ({"until": 2**34}, "created_before"),
        ({"since": NOW - 40 * DAY_S, "bucket": "hour"}, "bucket"),
    ],
)
def test_a_time_that_cannot_be_answered_whole_is_refused(given, param):
    with pytest.raises(Refusal) as refused:
        query(**given).edges()
    assert refused.value.problem.param == param
