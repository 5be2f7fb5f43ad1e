"""How well a worker tells which of a caller's turns need a look at their camera.

Run it as `.venv/bin/python -m benchmarks.chat.camera_turns`. The turns are not among the classifier's examples.
"""

import statistics
import time
from collections import Counter
from pathlib import Path

import yaml

from stayline_worker.llm.image_routing import TurnKind
from stayline_worker.llm.local import turn_kinds

TURNS: dict[str, dict[str, list[str]]] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
# What counts as right for each label. A follow-up is scored as it fares after a turn about the picture.
RIGHT = {
    "look": {TurnKind.LOOK},
    "follow_up": {TurnKind.LOOK, TurnKind.FOLLOW_UP},
    "other": {TurnKind.OTHER},
}


def main() -> None:
    classifier, times = turn_kinds.load(), []
    assert classifier
    right, asked = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for language, labelled in TURNS.items():
        for label, turns in labelled.items():
            for turn in turns:
                began = time.perf_counter()
                is_right = classifier.kind_of(turn, has_upload=False) in RIGHT[label]
                times.append(time.perf_counter() - began)
                asked.update([(language, label), ("all", label)])
                right.update([(language, label), ("all", label)] * is_right)
    for language in (*TURNS, "all"):
        print(language, *(f"{label} {right[language, label]}/{asked[language, label]}" for label in RIGHT), sep="\t")
    print(f"A turn takes {statistics.median(times) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
