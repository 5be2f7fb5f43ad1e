"""The engines that come with Stayline, and the loading of any engine by name."""

import importlib
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, TypeVar, cast

from stayline.domain.errors import StartupError
from stayline_worker.engine import Capabilities, Engine, EngineOptions
from stayline_worker.plugins.validation import capabilities_of, validate_engine

T = TypeVar("T")

ENTRY_POINT_GROUP = "stayline.engines"
# By path, so that an engine's libraries are imported only when it is chosen.
_BUILT_IN = {
    "cascade": "stayline_worker.engines.cascade.Cascade",
    "echo": "stayline_worker.engines.echo.Echo",
    "minicpm-o": "stayline_worker.engines.sidecar.engine.MiniCpm",
    "omni": "stayline_worker.engines.omni.Omni",
    "sidecar": "stayline_worker.engines.sidecar.engine.Sidecar",
}


def load_path(path: str, options: EngineOptions) -> Engine:
    """Call the class or the factory at a dotted path, and return its result if that is an engine."""
    module, _, attribute = path.rpartition(".")
    if not module or module.startswith("."):
        raise ValueError(f"{path!r} is not a dotted path such as 'package.module.Engine'")
    return validate_engine(getattr(importlib.import_module(module), attribute)(options))


def load(name: str, options: EngineOptions) -> Engine:
    """Make the engine that `name` stands for: a built-in one, an installed plugin, or a dotted path."""
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name in plugins.names and name not in _BUILT_IN:
        return _explained(name, lambda: validate_engine(plugins[name].load()(options)))
    if "." not in (path := _BUILT_IN.get(name, name)):
        known = ", ".join(sorted({*_BUILT_IN, *plugins.names}))
        raise StartupError(f"There is no engine {name!r}: choose from {known}, or give a dotted path.")
    return _explained(name, lambda: load_path(path, options))


async def start(name: str, options: EngineOptions, max_sessions: int) -> tuple[Engine, Capabilities]:
    engine = load(name, options)
    await engine.start()
    # Validated again, because `start` may have set `adapter_id` to a name from a model server.
    return engine, _explained(name, lambda: capabilities_of(validate_engine(engine), max_sessions))


def download(options: EngineOptions) -> None:
    """Fetch the files of the cascade's models without loading them."""
    cast(Any, load("cascade", options)).download()


def _explained(name: str, make: Callable[[], T]) -> T:
    try:
        return make()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        if name in _BUILT_IN and isinstance(error, ImportError):
            raise StartupError(f"The {name} engine needs Stayline's 'worker' extra: {error}.") from None
        raise StartupError(f"Cannot load the engine {name!r}: {error}.") from None
