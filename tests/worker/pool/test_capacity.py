"""How many calls a worker takes by measurement."""

import pytest

from stayline_worker.engine import Workload
from stayline_worker.models.runtime.meter import Meter
from stayline_worker.pool.capacity import Capacity


def settled(calls, recent, per_call=0.1):
    capacity = Capacity(32, lambda: Workload(recent, per_call))
    for _ in range(2000):
        capacity.sample(calls)
    return capacity.slots


@pytest.mark.parametrize(
    ("calls", "recent", "slots"), [(0, 0, 7), (4, 0.4, 7), (4, 0.7, 4), (4, 0.1, 10), (8, 1, 5), (1, 1, 1), (30, 0, 32)]
)
def test_it_takes_as_many_more_calls_as_fit_into_the_time_that_its_calls_leave(calls, recent, slots):
    assert settled(calls, recent) == slots


def test_an_engine_that_cannot_measure_or_takes_no_time_gets_all_slots():
    assert (Capacity(8).slots, settled(0, 0, per_call=0)) == (8, 32)


def test_models_that_work_at_once_count_once():
    now = [0.0]
    meter = Meter(lambda: now[0])
    for _ in range(200):
        with meter.counting():
            now[0] += 0.1
            with meter.counting():
                now[0] += 0.2
        now[0] += 0.7
    assert meter.recent == pytest.approx(0.3, abs=0.02)
