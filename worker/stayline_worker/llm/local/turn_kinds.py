"""Tells by a caller's words whether the answer needs a look at their camera or picture. Everything here blocks.

A multilingual model embeds each sentence, and kernel ridge regression over the examples in `turn_kinds.toml` scores it.
That takes a few milliseconds, where a model on a CPU takes seconds to look.
"""

import logging
import re
import tomllib
from pathlib import Path

import numpy as np
import transformers
from tokenizers import Tokenizer

from stayline_worker.inference import files
from stayline_worker.inference.int8.bert import SentenceEmbedder
from stayline_worker.inference.int8.graph import Floats
from stayline_worker.llm.image_routing import TurnKind

log = logging.getLogger(__name__)

_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The last layer has a sentence's subject. Earlier ones have more of its small words, such as "this" and "here".
_DEPTHS = (0, 6, 12)
_RIDGE = 0.3
# To look for nothing only costs time. Not to look costs the answer.
_LOOK_BIAS = 0.15
# With a picture that has just been sent, words must score this as `other` in order not to be about it.
_SURELY_OTHER = 0.65
_MAX_SENTENCES, _MAX_TOKENS, _MAX_CHARS = 4, 48, 1000
_SENTENCE_GAP = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")  # noqa: RUF001


def fetch() -> Path | None:
    """None if the model cannot be had, as on a machine that is offline."""
    if files.can_have(_MODEL):
        return files.checkpoint(_MODEL)
    log.warning("Cannot fetch %s, so each turn that has a picture is taken to be about it", _MODEL)
    return None


def load() -> "TurnClassifier | None":
    if (folder := fetch()) is None:
        return None
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with files.explained(f"load the model {_MODEL!r}"):
        return TurnClassifier(folder)


class TurnClassifier:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS, direction="left")
        self._embedder = SentenceEmbedder(transformers.AutoModel.from_pretrained(folder), _DEPTHS)
        listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
        examples = [(line, kind) for kind in TurnKind for line in listed[kind.value].splitlines()]
        embedded = np.stack([self._embed(line) for line, _ in examples])
        self._mean = embedded.mean(axis=0)
        self._examples = self._normalized(embedded)
        labels = np.array([[kind is each for each in TurnKind] for _, kind in examples], np.float32)
        self._weights = np.linalg.solve(self._similarities(self._examples) + _RIDGE * np.eye(len(examples)), labels)

    def kind_of(self, words: str, *, has_upload: bool = False) -> TurnKind:
        """A turn needs a look if any of its last sentences does. `has_upload` says that it came with a picture."""
        sentences = [each for each in _SENTENCE_GAP.split(words[-_MAX_CHARS:]) if any(map(str.isalnum, each))]
        kinds = {self._kind_of_sentence(each, has_upload) for each in sentences[-_MAX_SENTENCES:]}
        return next((kind for kind in TurnKind if kind in kinds), TurnKind.FOLLOW_UP)

    def _kind_of_sentence(self, sentence: str, has_upload: bool) -> TurnKind:
        look, follow_up, other = self._similarities(self._normalized(self._embed(sentence)[None]))[0] @ self._weights
        if other < _SURELY_OTHER if has_upload else look + _LOOK_BIAS >= max(follow_up, other):
            return TurnKind.LOOK
        return TurnKind.FOLLOW_UP if follow_up > other else TurnKind.OTHER

    def _embed(self, sentence: str) -> Floats:
        return self._embedder.embed(self._tokenizer.encode(sentence.strip()).ids)

    def _normalized(self, embedded: Floats) -> Floats:
        centred = embedded - self._mean
        unit: Floats = centred / np.linalg.norm(centred, axis=-1, keepdims=True)
        return unit.reshape(len(unit), -1)

    def _similarities(self, rows: Floats) -> Floats:
        """To each example, from 0 to 1."""
        similarities: Floats = np.exp(np.einsum("rd,ed->re", rows, self._examples) / len(_DEPTHS) - 1)
        return similarities
