"""`stayline gpu`: what this machine's GPUs can do, and where a worker with the given flags would run each model."""

import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from typing import Any

from stayline.domain.errors import StartupError
from stayline_cli.settings.presets import with_preset
from stayline_cli.tables import table
from stayline_cli.up.chat_server import plan_chat_server
from stayline_cli.up.preset_choice import with_preset_chosen
from stayline_worker.engine import EngineOptions
from stayline_worker.inference.gpu import nvidia
from stayline_worker.plugins import loader
from stayline_worker.plugins.optional import OptionalMembers

_GIB = 1 << 30


async def report(flags: dict[str, Any], workers: int) -> None:
    # The preset goes by the cards' free memory, of which trying them here takes some.
    flags = with_preset_chosen(flags, workers)
    print(*_machine(), sep="\n\n", end="\n\n", flush=True)
    server, flags = plan_chat_server(flags, workers)
    name = flags.pop("engine")
    placements = dict(OptionalMembers(loader.load(name, EngineOptions(**with_preset(flags)))).placements())
    if server:
        placements["chat"] = server.placement()
    if not placements:
        print(f"The engine {name!r} names no model that it runs.")
        return
    print(table(("SLOT", "DEVICE", "WHY"), *((slot, each.device, each.reason) for slot, each in placements.items())))
    if any(each.is_fallback for each in placements.values()):
        sys.exit(1)


def _machine() -> Iterator[str]:
    try:
        from stayline_worker.inference.gpu import onnx_trial, torch_cards
    except ImportError as error:
        raise StartupError(f"A local model needs Stayline's 'worker' extra: {error}.") from None

    driver = nvidia.driver()
    installed = {f"{each.name} {each.version}" for each in distributions() if each.name.startswith("onnxruntime")}
    drivers = f"NVIDIA driver {driver.version or 'of an unknown version'}" if driver else "No NVIDIA driver"
    yield ", ".join([drivers, f"torch {torch_cards.version()}", *sorted(installed)])

    rows: list[tuple[object, ...]] = []
    problems = []
    for index in range(torch_cards.count()):
        card, for_torch = torch_cards.card(index), torch_cards.problem_with(index)
        free = None if for_torch else f"{torch_cards.free_bytes(index) / _GIB:.1f} GiB"
        problem = for_torch or onnx_trial.problem_with(index)
        rows.append((f"cuda:{index}", card.name, card.capability, free, _yes(not for_torch), _yes(not problem)))
        if problem:
            problems.append(f"On cuda:{index}, {problem}.")
    if driver and not rows:
        rows = [(None, card.name, card.capability, None, "no", "no") for card in driver.cards]
        problems.append(f"No GPU can be used: {torch_cards.why_none()}.")
    if rows:
        yield table(("GPU", "NAME", "CAPABILITY", "FREE", "TORCH", "ONNX RUNTIME"), *rows)
    if problems:
        yield "\n".join(problems)


def _yes(works: bool) -> str:
    return "yes" if works else "no"
