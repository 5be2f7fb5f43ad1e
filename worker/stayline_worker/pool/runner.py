"""What the runner of a call and that of a Responses job have in common: how each begins, is handed over and ends."""

import asyncio
import logging
from abc import ABC, abstractmethod
from typing import ClassVar

from stayline.domain.errors import FencedError, NewerFormatError, SessionGoneError
from stayline.runtime import logs
from stayline.store.calls.ownership import Ownership

log = logging.getLogger(__name__)


class BaseRunner(ABC):
    # What the logs call the session or job.
    _NOUN: ClassVar[str]

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        # Whether it has been found to crash workers, and so is claimed only to be closed.
        self.is_poisonous = False
        self._wake = asyncio.Event()
        self._ended = asyncio.Event()
        self._handing_over = False

    @property
    def may_move(self) -> bool:
        """Whether it could be handed over now without losing anything."""
        return True

    @property
    def unattended_ms(self) -> int:
        """How long it has been without a caller, if it could give up its slot for that. Otherwise 0."""
        return 0

    def give_way(self) -> None:  # noqa: B027
        """Give up the slot, unless the caller turns out to be back."""

    async def hand_over(self) -> None:
        """Commit, return the session to the pool, and end. Cancelling only stops the wait."""
        self._handing_over = True
        self._wake.set()
        await self._ended.wait()

    async def run(self) -> None:
        logs.session_id.set(self._ownership.session_id)
        try:
            await self._run_owned()
        except NewerFormatError:
            log.warning("%s is stored in a newer format now; letting go of it", self._NOUN)
        except FencedError:
            log.info("%s has gone to another worker", self._NOUN)
        except SessionGoneError:
            log.info("%s is no longer in Redis", self._NOUN)
        except Exception:
            log.exception("%s could not be closed", self._NOUN)
            await asyncio.sleep(1)  # The session returns to the pool, and would be claimed again in a tight loop.
        finally:
            self._ended.set()

    @abstractmethod
    async def _run_owned(self) -> None:
        """Serve the session for as long as this worker owns it. If that fails, close it with an error."""
