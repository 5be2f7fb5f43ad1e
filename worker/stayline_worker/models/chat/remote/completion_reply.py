"""Reads a chat server's reply for the Responses API: thoughts, words, log probabilities, calls and usage."""

from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, ToolCall
from stayline_worker.models.chat.remote.deltas import Calls, Thoughts, count, get
from stayline_worker.text import Piece, Tokens

# JSON has no infinity.
_LEAST_LOGPROB = -9999.0


class CompletionReply:
    def __init__(self) -> None:
        self.begun = False
        self.finish_reason: str | None = None
        self._usage = Tokens()
        self._calls = Calls()
        self._thoughts = Thoughts()
        # Those of words that are being held back.
        self._logprobs: list[Json] = []

    def take(self, payload: Json) -> list[Piece]:
        choice = next(iter(get(payload, "choices", list)), None)
        delta = get(choice, "delta", dict) or get(choice, "message", dict)
        self.finish_reason = get(choice, "finish_reason", str) or self.finish_reason
        self._calls.take(delta)
        content = get(delta, "content", str) or get(delta, "refusal", str)
        tagged, text = self._thoughts.feed(content)
        reasoning = tagged + (get(delta, "reasoning", str) or get(delta, "reasoning_content", str))
        written = bool(content or reasoning or delta.get("tool_calls"))
        self._count(get(payload, "usage", dict), written=written, thought=bool(reasoning))
        if content:
            tokens = get(get(choice, "logprobs", dict), "content", list)
            self._logprobs = [] if tagged and not text else [*self._logprobs, *map(_with_alternatives, tokens)]
        self.begun |= written
        return [self._piece(reasoning, text)] if written else []

    def ending(self) -> list[Piece | ToolCall | CutShort]:
        return [self._piece(*self._thoughts.flush()), *self._calls.ending(self.finish_reason)]

    def _piece(self, reasoning: str, text: str) -> Piece:
        logprobs, self._logprobs = (self._logprobs, []) if text else ([], self._logprobs)
        return Piece(text, reasoning, logprobs, self._usage)

    def _count(self, usage: Json, *, written: bool, thought: bool) -> None:
        """Where the server does not say, a delta counts as a token."""
        last = self._usage
        self._usage = Tokens(
            count(usage, "prompt_tokens") or last.input,
            count(usage, "completion_tokens") or last.output + written,
            count(get(usage, "prompt_tokens_details", dict), "cached_tokens") or last.cached,
            count(get(usage, "completion_tokens_details", dict), "reasoning_tokens") or last.reasoning + thought,
        )


def _with_alternatives(entry: object) -> Json:
    return _logprob(entry) | {"top_logprobs": [_logprob(other) for other in get(entry, "top_logprobs", list)]}


def _logprob(entry: object) -> Json:
    token, value = get(entry, "token", str), entry.get("logprob") if isinstance(entry, dict) else None
    logprob = max(float(value), _LEAST_LOGPROB) if isinstance(value, int | float) else _LEAST_LOGPROB
    data = [byte for byte in get(entry, "bytes", list) if type(byte) is int]
    return {"token": token, "logprob": logprob, "bytes": data or list(token.encode())}
