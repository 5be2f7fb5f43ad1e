"""When a session is held to crash workers, and when it must wait for its turn."""

import time
from unittest import mock

import pytest

from stayline.store.pool import Death, Record
from stayline_worker.pool.trials import Trials, is_guilty

HOUR = 3_600_000
FIRST = Death(served_ms=HOUR, uptime_ms=0, company=0, advanced=True)


def death(served_ms=200, uptime_ms=HOUR, company=1, advanced=False):
    return Death(served_ms, uptime_ms, company, advanced)


@pytest.mark.parametrize(
    ("later", "guilty"),
    [
        ([death()], False),
        ([death(company=8), death(), death()], True),
        ([death(company=8)] * 6 + [death()], False),
        ([death(), death(company=2)], False),
        ([death(advanced=True)] * 3, False),
        ([death(advanced=True)] * 4, True),
        ([death(uptime_ms=10)] * 7, False),
        ([death(company=2)] * 5 + [death(uptime_ms=10)], False),
    ],
    ids=[
        "once",
        "twice",
        "once, after much bad luck in company",
        "not alone",
        "it got further",
        "and again",
        "a crash loop",
        "then a crash loop",
    ],
)
def test_guilt(later, guilty):
    assert is_guilty([FIRST, *later]) is guilty


@pytest.fixture
def clock():
    with mock.patch.object(time, "monotonic", return_value=0.0) as clock:
        yield clock


def admitted(trials, count, *later, waited_ms=0, has_peers=True):
    record = Record(claimed=False, deaths=(FIRST, *later), waited_ms=waited_ms)
    return [name for name in map(str, range(count)) if trials.admit(name, record, has_peers=has_peers)]


def test_after_two_deaths_half_are_left_to_peers_but_only_for_a_moment():
    assert len(admitted(Trials(), 8, death(company=8))) == 4
    assert len(admitted(Trials(), 8, death(company=8), waited_ms=100)) == 8
    assert len(admitted(Trials(), 8, death(company=8), has_peers=False)) == 8


def test_sessions_that_keep_getting_nowhere_take_turns(clock):
    trials, stuck = Trials(), [death(uptime_ms=0, company=4)] * 2
    assert admitted(trials, 4, *stuck, has_peers=False) == ["0", "1"]
    owners = [mock.Mock(session_id=name) for name in "01"]
    for owner in owners:
        trials.begin(owner, Record(claimed=True, deaths=(FIRST, *stuck), trial_ms=1000))
    assert [owner.note_company.call_args_list for owner in owners] == [[mock.call(2)]] * 2
    assert admitted(trials, 4, *stuck) == []
    clock.return_value = 1.0
    assert len(admitted(trials, 4, *stuck)) == 2


def test_one_that_was_alone_waits_for_a_worker_that_has_outlived_the_last(clock):
    trials, stuck = Trials(), [death(uptime_ms=0), death(served_ms=200, uptime_ms=1800)]
    clock.return_value = 2.9
    assert admitted(trials, 1, *stuck) == []
    clock.return_value = 3.0
    assert admitted(trials, 1, *stuck) == ["0"]


@pytest.mark.parametrize("company", [1, 2], ids=["for an old worker", "for room"])
def test_no_wait_is_endless_while_workers_keep_dying_of_something_else(clock, company):
    trials, unlucky = Trials(), [death(served_ms=9000, uptime_ms=5000, company=company, advanced=True)] * 6
    trials.begin(mock.Mock(session_id="other"), Record(claimed=True, deaths=(FIRST,), trial_ms=10_000))
    assert admitted(trials, 1, *unlucky, waited_ms=10_000) == []
    assert admitted(trials, 1, *unlucky, waited_ms=11_000) == ["0"]
