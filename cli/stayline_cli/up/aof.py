"""Mends the append-only file of our private Redis, which a power cut can leave with a damaged end."""

import logging
import shutil
import subprocess
import time
from pathlib import Path

log = logging.getLogger(__name__)


def set_damage_aside(program: str, folder: Path) -> None:
    """Cut the newest file back to its last whole command, if need be, and keep the rest beside it."""
    files = folder / "appendonlydir"

    def check(*flags: str) -> bool:
        # The server's program is also its own checker, when it is run under that name.
        name = f"{Path(program).name.removesuffix('-server')}-check-aof"
        command = [name, *flags, f"{files}/appendonly.aof.manifest"]
        checked = subprocess.run(command, executable=program, input=b"y\n", capture_output=True, check=False)
        return checked.returncode == 0

    newest = max(files.glob("*.incr.aof"), key=lambda file: int(file.name.split(".")[-3]), default=None)
    if newest is None or check():
        return
    whole = Path(shutil.copy(newest, folder / f"damaged-{time.time_ns()}.aof"))
    check("--fix")
    with whole.open("rb") as file:
        file.seek(newest.stat().st_size)
        tail = file.read()
    if not tail:  # The damage is elsewhere, and Redis will say where.
        whole.unlink()
        return
    whole.write_bytes(tail)
    log.warning("Redis's file was damaged, as by a power cut. Its last %d bytes are set aside in %s", len(tail), whole)
