"""The kinds of fault."""

import signal
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fault:
    target: Literal["worker", "gateway", "redis"]
    signal: int
    # Whether the worker's lease keeper gets the signal too, as when their machine is lost or paused.
    whole_machine: bool = False

    @property
    def strikes(self) -> bool:
        """Whether calls get a strike from it. A call with three is closed, as the likely cause of the crashes."""
        return self.target == "worker" and self.signal != signal.SIGTERM


FAULTS = {
    "worker-kill": Fault("worker", signal.SIGKILL),
    "worker-machine-loss": Fault("worker", signal.SIGKILL, whole_machine=True),
    "worker-freeze": Fault("worker", signal.SIGSTOP),
    "worker-drain": Fault("worker", signal.SIGTERM),
    "gateway-kill": Fault("gateway", signal.SIGKILL),
    "gateway-freeze": Fault("gateway", signal.SIGSTOP),
    "gateway-drain": Fault("gateway", signal.SIGTERM),
    "redis-kill": Fault("redis", signal.SIGKILL),
}
