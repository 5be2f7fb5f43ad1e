"""Where a worker's models run. A worker logs this, and `stayline gpu` and `stayline status` show it."""

import logging

from msgspec import Struct

log = logging.getLogger(__name__)


class Placement(Struct, frozen=True):
    """Where the model of one slot, such as recognition, runs."""

    # "cpu", "cuda:N", "gpu" if the card is not known, or "elsewhere" if the worker does not run the model itself.
    device: str
    reason: str
    # A GPU was meant, and cannot be used.
    is_fallback: bool = False

    @property
    def gpu(self) -> int | None:
        """CUDA's number for the card."""
        return int(self.device.removeprefix("cuda:")) if self.device.startswith("cuda:") else None

    def log(self, slot: str) -> None:
        where = {"cpu": "on the CPU", "gpu": "on a GPU", "elsewhere": "elsewhere"}.get(self.device, f"on {self.device}")
        level = logging.WARNING if self.is_fallback else logging.INFO
        log.log(level, "%s runs %s: %s", slot.capitalize(), where, self.reason)
