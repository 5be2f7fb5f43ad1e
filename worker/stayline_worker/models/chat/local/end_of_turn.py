"""Judges by a turn's words whether its speaker has finished: how much does the chat model expect a full stop next?"""

import re

import torch

from stayline_worker.models.chat.local.generation import ChatModel
from stayline_worker.models.chat.local.prompt_cache import Memory

# Read as one more in a list of things said, a bare "Yes" is complete and "I would like a" is not.
_FRAME = 'Things that callers say:\n"Good morning."\n"Where is my order?"\n"I need a taxi."\n"Okay."\n"'
# The chance of a full stop at which it is as likely as not that the speaker has finished. Even a whole sentence
# could go on in many ways, so it is far below a half.
_EVEN_ODDS = 0.06
_LAST_CHARS = 120
_STOP = re.compile(r"[.?!。？！](?!\.)\W*")  # noqa: RUF001
# Whisper ends nearly everything with a stop, finished or not, so its own says nothing.
_TRAILING_MARKS = re.compile(r"\W+$")


class Finality:
    def __init__(self, chat: ChatModel) -> None:
        self._chat = chat
        tokens = chat.tokenizer.batch_decode([[token] for token in range(len(chat.tokenizer))])
        self._stops = [token for token, text in enumerate(tokens) if _STOP.fullmatch(text)]
        self._frame = chat.prompter.encode(_FRAME)
        self._memory = Memory(chat.network)
        self.of("Hello")

    @torch.inference_mode()
    def of(self, transcript: str) -> float:
        """The probability that the speaker has finished. Blocks."""
        if not (words := _TRAILING_MARKS.sub("", transcript[-_LAST_CHARS:])):
            return 1.0
        tokens = self._chat.prompter.encode(_FRAME + words)
        logits = self._memory.read(tokens, len(tokens))
        assert logits is not None
        self._memory.unread(self._frame)  # It serves all calls, and keeps the words of none.
        stop = float(logits.softmax(-1)[self._stops].sum())
        return stop / (stop + _EVEN_ODDS)
