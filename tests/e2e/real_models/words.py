import os
import re
from pathlib import Path


def words(text):
    """The words of a text, with one spelling for those that sound alike."""
    return re.findall(r"[a-z0-9']+", text.lower().replace("mr.", "mister").replace("'s ", " is "))


def word_error(expected, actual):
    """The edit distance in words, as a share of the words expected."""
    wanted, got = words(expected), words(actual)
    row = list(range(len(got) + 1))
    for i, word in enumerate(wanted, 1):
        previous, row = row, [i]
        for j, other in enumerate(got, 1):
            row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (word != other)))
    return row[-1] / len(wanted)


def real_clips():
    """Each clip that `transcripts.tsv` lists in the folder STAYLINE_TEST_SPEECH, with its words."""
    if not (folder := os.environ.get("STAYLINE_TEST_SPEECH")):
        return []
    rows = [line.split("\t") for line in (Path(folder) / "transcripts.tsv").read_text().splitlines() if line]
    return [(Path(folder) / name, text) for name, text in rows]
