"""Draws the state diagrams in docs/architecture.md from the session core's tables. Run it after changing a table."""

import re
from pathlib import Path

from stayline_worker.session.state import phases

PAGE = Path(__file__).parents[1] / "docs/architecture.md"
# Each diagram names its table in a Mermaid comment.
_DIAGRAM = re.compile(r"^stateDiagram-v2\n  %% (\w+)\n.*?(?=^```)", re.DOTALL | re.MULTILINE)


def draw(name: str) -> str:
    table = getattr(phases, name)
    moves = (f"{phase.name} --> {to.name}: {move}" for phase in table for move, to in table[phase].items())
    return "\n  ".join(["stateDiagram-v2", f"%% {name}", "direction LR", *moves]) + "\n"


def redrawn(page: str) -> str:
    return _DIAGRAM.sub(lambda found: draw(found[1]), page)


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
