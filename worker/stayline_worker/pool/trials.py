"""Finds the session that crashes workers, among those that were merely on them.

A session whose owner has died is *on trial* on its next one for some seconds. If that dies too, the death goes into the
session's record. A death alone shows nothing: machines fail, and a worker may be in a crash loop of its own. It points
at a session only if the worker had lived much longer without it than with it, and had no other on trial.

So sessions that have seen two deaths are split in halves over the workers, until one is alone. At first that is only a
preference, which delays no call. Sessions wait for their turn only once they have repeatedly got nowhere.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from stayline.store.calls.ownership import Ownership
from stayline.store.pool import Death, Record

# How long a worker leaves the other half to its peers, before it takes that too.
LEAVE_TO_PEERS_MS = 100
# A death is suspicious if the worker had lived this many times as long before it took the session as after.
_SUSPICIOUS_RATIO = 3
# A suspicious death gives one point, and two if the session got no further.
_GUILTY_POINTS = 4
_MAX_DEATHS_WITHOUT_WAITING = 5
# Under deaths that have another cause, no worker is ever free of trials, or grows old. So a session's wait for its turn
# ends soon after the longest trial would have.
_MAX_WAIT_MS = 11_000
# A worker that died younger than this may be in a crash loop.
_CRASH_LOOP_MS = 10_000


def is_guilty(deaths: Sequence[Death]) -> bool:
    """A death in company says as much against each of the others, so it counts against none."""
    points = [_points(death) * (death.company == 1) for death in deaths]
    return sum(points) >= _GUILTY_POINTS and points[-1] > 0


def _points(death: Death) -> int:
    return (death.uptime_ms >= _SUSPICIOUS_RATIO * death.served_ms) * (1 if death.advanced else 2)


def _must_wait_its_turn(deaths: Sequence[Death]) -> bool:
    return sum(not death.advanced for death in deaths[1:]) >= 2 or len(deaths) > _MAX_DEATHS_WITHOUT_WAITING


def _max_company(deaths: Sequence[Death]) -> int:
    return max(math.ceil(deaths[-1].company / 2), 1)


def _min_uptime_ms(last: Death) -> float:
    """For a session that was alone: a worker whose death would be suspicious, and that is not the last one again."""
    lifetime_ms = last.uptime_ms + last.served_ms
    outlived_ms = 1.5 * lifetime_ms if lifetime_ms < _CRASH_LOOP_MS else 0
    return max((_SUSPICIOUS_RATIO + 1) * last.served_ms, outlived_ms) if last.company == 1 else 0


@dataclass
class _Trial:
    max_company: float
    ends_at: float = math.inf
    # None while it is being claimed.
    ownership: Ownership | None = None
    noted_company: int = 1


class Trials:
    """Those on one worker, of calls and jobs alike."""

    def __init__(self) -> None:
        self._began_at = time.monotonic()
        self._trials: dict[str, _Trial] = {}

    @property
    def uptime_ms(self) -> int:
        return int((time.monotonic() - self._began_at) * 1000)

    def admit(self, session_id: str, record: Record, *, has_peers: bool) -> bool:
        """Whether to claim a session with two deaths or more now. If so, `begin` or `end` must follow."""
        deaths, running = record.deaths, self._running()
        if is_guilty(deaths):
            return True
        max_company: float = math.inf
        if _must_wait_its_turn(deaths):
            max_company = _max_company(deaths)
            is_crowded = len(running) >= min(max_company, *(trial.max_company for trial in running), math.inf)
            is_too_young = self.uptime_ms < _min_uptime_ms(deaths[-1])
            is_overdue = record.waited_ms >= _MAX_WAIT_MS
            if (is_crowded and not is_overdue) or (is_too_young and not (is_overdue and deaths[-1].advanced)):
                return False
        elif len(running) >= _max_company(deaths) and has_peers and record.waited_ms < LEAVE_TO_PEERS_MS:
            return False
        self._trials[session_id] = _Trial(max_company)
        return True

    def begin(self, ownership: Ownership, record: Record) -> None:
        if not record.deaths or is_guilty(record.deaths):
            self.end(ownership.session_id)
            return
        new = self._trials.setdefault(ownership.session_id, _Trial(math.inf))
        new.ownership, new.ends_at = ownership, time.monotonic() + record.trial_ms / 1000
        # Redis is told each time that the number has doubled. It then knows it to within half, and knows if it is 1.
        for trial in (running := self._running()):
            if trial.ownership and len(running) >= 2 * trial.noted_company:
                trial.noted_company = len(running)
                trial.ownership.note_company(len(running))

    def end(self, session_id: str) -> None:
        self._trials.pop(session_id, None)

    def _running(self) -> list[_Trial]:
        now = time.monotonic()
        return [trial for trial in self._trials.values() if trial.ends_at > now]
