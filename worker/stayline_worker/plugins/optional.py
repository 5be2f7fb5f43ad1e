"""The members that an engine may lack. A plugin needs no base class, so their defaults are filled in here, once."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import NamedTuple

from stayline.audio_api import AudioOffer
from stayline.runtime.placement import Placement
from stayline_worker.engine import CutShort, Engine, StartupError, ToolCall, Workload
from stayline_worker.plugins.validation import validate_text_model
from stayline_worker.text import Offer, Piece, Prompt


class JobModel(NamedTuple):
    """A `TextModel` that can be asked to count tokens. It answers 0 if it cannot tell without being run."""

    offer: Offer
    complete: Callable[[Prompt], AsyncGenerator[Piece | ToolCall | CutShort, None]]
    count_tokens: Callable[[Prompt], Awaitable[int]]


class OptionalMembers:
    def __init__(self, engine: Engine) -> None:
        """`engine` has started."""
        self._engine = engine
        self.workload: Callable[[], Workload | None] = getattr(engine, "workload", lambda: None)
        self.overdue_ms: Callable[[], float] = getattr(engine, "overdue_ms", lambda: 0.0)
        # Only the built-in engines say where their models run.
        self.placements: Callable[[], Mapping[str, Placement]] = getattr(engine, "placements", dict)
        # Only the built-in engines lend their recognizer and their voice to the audio routes.
        self.audio_offer: AudioOffer = getattr(engine, "audio_offer", AudioOffer)()

    def job_model(self) -> JobModel | None:
        """What serves the Responses API, if anything does."""
        if (model := getattr(self._engine, "text_model", lambda: None)()) is None:
            return None
        try:
            validate_text_model(model)
        except TypeError as error:
            raise StartupError(f"Cannot load the engine {self._engine.adapter_id!r}: {error}.") from None
        return JobModel(model.offer, model.complete, getattr(model, "count_tokens", _uncounted))


async def _uncounted(prompt: Prompt) -> int:
    return 0
