"""What a recognizer, a chat model and a voice have in common."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import Generic, Literal, TypeVar

from stayline.runtime.placement import Placement
from stayline_worker.engine import EngineOptions

Asked = TypeVar("Asked")
Given = TypeVar("Given")


class Provider(ABC, Generic[Asked, Given]):
    """One object serves all of a worker's calls at once. Each request has all that its answer depends on.

    Only `download` and `start` may block the event loop. Raise `EngineError` for a failure that the client may read,
    and that a fallback may make good.
    """

    # A plugin's is the flag that chose it, unless it sets another. Clients ask for a chat model by its name.
    name = ""
    # Where its model runs, if that is on this machine. A worker then times it, to learn how many calls it can take.
    device: Literal["cpu", "gpu"] | None = None
    # Whether a request may cost money. If so it is asked nothing that may be thrown away, and a voice gets sentences.
    is_metered = False

    def __init__(self, options: EngineOptions) -> None:
        """Where a flag has chosen a plugin as `NAME:rest`, that flag's field of `options` has only the rest."""
        self.options = options

    def download(self) -> None:
        """Fetch the model's files unless they are cached. `stayline download` and each start call this."""

    def placement(self) -> Placement:
        """Where its model runs, or will once it has started. Raise `StartupError` if it cannot run where it must."""
        if self.device:
            return Placement(self.device, "its plugin has chosen that")
        return Placement("elsewhere", "a server or a plugin runs it, and chooses the device")

    async def start(self) -> None:
        """Load the model. Raise `StartupError` for a cause that the operator can fix."""

    @abstractmethod
    def stream(self, request: Asked) -> AsyncGenerator[Given, None]:
        """What an engine calls: the provider's own method, with the work that its seam does for every provider."""
