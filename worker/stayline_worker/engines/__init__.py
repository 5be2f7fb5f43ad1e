"""The engines that come with Stayline, and the loading of any engine by name."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from stayline.errors import StartupError
from stayline_worker.engine import Engine, EngineOptions

# By path, so that an engine's libraries are imported only when it is chosen.
_BUILT_IN = {
    "cascade": "stayline_worker.engines.cascade.engine.Cascade",
    "echo": "stayline_worker.engines.echo.Echo",
}


def load(name: str, options: EngineOptions) -> Engine:
    """Make the engine that `name` stands for: a built-in one, or the dotted path of a class or a factory."""
    module, _, attribute = _BUILT_IN.get(name, name).rpartition(".")
    if not module or module.startswith("."):
        raise StartupError(f"There is no engine {name!r}: choose {' or '.join(_BUILT_IN)}, or give a dotted path.")
    with _importing(name):
        factory = getattr(importlib.import_module(module), attribute)
    engine: Engine = factory(options)
    return engine


def download(options: EngineOptions) -> None:
    """Fetch the files of the cascade's models without loading them."""
    with _importing("cascade"):
        from stayline_worker.engines.cascade import files
    files.fetch(options)


@contextmanager
def _importing(name: str) -> Iterator[None]:
    try:
        yield
    except (ModuleNotFoundError, AttributeError) as error:
        if name in _BUILT_IN:
            raise StartupError(f"The {name} engine needs Stayline's 'worker' extra: {error}.") from None
        raise StartupError(f"Cannot load the engine {name!r}: {error}.") from None
