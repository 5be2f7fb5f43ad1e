"""Unpacks Debian unstable's Asterisk into .tools, for the tests. Nothing is installed on the machine.

No stable Debian has an Asterisk with `chan_websocket`. So apt fetches it with all its libraries, from the machine's own
mirror and with a state of its own, and it is started through that libc's loader.
"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1].resolve() / ".tools" / "asterisk"
ROOT, COMMAND = FOLDER / "root", FOLDER / "asterisk"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def _mirror() -> str:
    asking = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    found = subprocess.run(asking, capture_output=True, text=True, check=True).stdout if shutil.which("apt-get") else ""
    return next(iter(found.split()), "") or sys.exit("This needs Debian, after an `apt-get update`.")


def unpack() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    state = FOLDER / "apt"
    for folder in (state / "lists/partial", state / "archives/partial", ROOT):
        folder.mkdir(parents=True)
    (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {_mirror()} unstable main\n")
    (state / "status").touch()
    places = {"State": state, "State::status": state / "status", "Cache": state}
    places |= {"Etc::SourceList": state / "sources.list", "Etc::SourceParts": state / "archives/partial"}
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={path}" for name, path in places.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", "asterisk"], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, ROOT], check=True)
    shutil.rmtree(state)
    loader = next(ROOT.glob("usr/lib/*-linux-gnu/ld-linux-*"))
    words = (loader, "--library-path", f"{loader.parent}:{ROOT / 'usr/lib'}", ROOT / "usr/sbin/asterisk")
    COMMAND.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    COMMAND.chmod(0o755)


if __name__ == "__main__":
    if not COMMAND.exists():
        unpack()
    subprocess.run([COMMAND, "-V"], check=True)
