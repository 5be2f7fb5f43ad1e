"""The Responses API's text from any OpenAI-compatible chat endpoint."""

import asyncio
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from stayline.domain.limits import ENGINE_WAIT_S
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, Refusal, StartupError, ToolCall
from stayline_worker.models.chat.remote.completion_reply import CompletionReply
from stayline_worker.models.chat.remote.server import ChatServer
from stayline_worker.models.runtime.endpoint import BackendError
from stayline_worker.text import FEATURES, Offer, Piece, Prompt, Tokens

Written = Piece | ToolCall | CutShort

# Servers pass over fields that they do not know, so one that we do not know is trusted with these alone.
_USUAL_FEATURES = frozenset({"tools", "temperature", "top_p", "seed"})
# Nobody is listening, and the prompt may be long and the server's queue too.
_FIRST_TOKEN_WAIT_S = 180.0
_PARAMS = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
    "logprobs": "include",
    "reasoning_effort": "reasoning.effort",
}
_GO_ON = "Your reply was cut off. Go on from its last character, without repeating anything and without comment."


class _Diverged(Exception):
    """The reply was written again, and began with other words."""


class RemoteText:
    def __init__(self, server: ChatServer, extras: Json | None = None) -> None:
        self._server = server
        self._extras = extras or {}
        self.offer = Offer(_features(server))

    async def complete(self, prompt: Prompt) -> AsyncGenerator[Written, None]:
        """After a takeover, the server goes on from what was said if it can.

        Otherwise it writes the reply again from the same seed. If that comes out differently, the model is asked
        to go on, which works for prose and not for JSON.
        """
        try:
            async with aclosing(self._written(prompt, self._body(prompt))) as reply:
                async for piece in reply:
                    yield piece
        except _Diverged:
            if prompt.response_format:
                yield CutShort()
                return
            turns = [
                {"role": "assistant", "content": prompt.prefill + prompt.said},
                {"role": "user", "content": _GO_ON},
            ]
            left = prompt.max_tokens and max(prompt.max_tokens - prompt.used.output, 1)
            rest = replace(prompt, messages=[*prompt.messages, *turns], max_tokens=left, prefill="", said="")
            async with aclosing(self._written(rest, self._body(rest))) as reply:
                async for piece in reply:
                    yield replace(piece, usage=prompt.used + piece.usage) if isinstance(piece, Piece) else piece

    def _continues(self, prompt: Prompt) -> bool:
        """A grammar would start afresh in mid-reply, and a parser of thoughts would take the rest for more of them."""
        return "prefill" in self.offer.features and not (prompt.response_format or prompt.reasoned)

    def _body(self, prompt: Prompt) -> Json:
        features, continued = self.offer.features, bool(prompt.said) and self._continues(prompt)
        messages, opening = list(prompt.messages), prompt.prefill + (prompt.said if continued else "")
        optional = {
            "seed": zlib.crc32(prompt.response_id.encode()) >> 1 if "seed" in features else None,
            "max_tokens": prompt.max_tokens and max(prompt.max_tokens - (prompt.used.output if continued else 0), 1),
            "response_format": prompt.response_format,
            "reasoning_effort": prompt.reasoning_effort if "reasoning" in features else None,
        }
        body: Json = {name: value for name, value in optional.items() if value is not None} | dict(prompt.sampling)
        if prompt.top_logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": prompt.top_logprobs}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in prompt.tools]
            body["tool_choice"] = "required" if prompt.must_call else "auto"
            body |= {} if prompt.parallel_calls else {"parallel_tool_calls": False}
        if opening:
            messages.append({"role": "assistant", "content": opening})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if "reasoning" not in features:
            messages = [{name: value for name, value in m.items() if name != "reasoning"} for m in messages]
        # With each chunk's usage, that of a response which is cancelled or taken over is true as well.
        counted = {"include_usage": True} | ({"continuous_usage_stats": True} if self._server.is_vllm else {})
        fixed = {"model": self._server.model, "messages": messages, "stream": True, "stream_options": counted}
        return body | self._extras | fixed

    async def _written(self, prompt: Prompt, body: Json) -> AsyncGenerator[Written, None]:
        continued = bool(prompt.said) and self._continues(prompt)
        repeat, owes_logprobs = "" if continued else prompt.said, prompt.top_logprobs is not None
        async with aclosing(self._exchange(body, prompt.response_id)) as reply:
            async for piece in reply:
                if repeat and not (isinstance(piece, Piece) and repeat.startswith(piece.text[: len(repeat)])):
                    raise _Diverged
                if not isinstance(piece, Piece):
                    yield piece
                    continue
                if owes_logprobs and piece.text and not piece.logprobs:
                    raise Refusal("unsupported_parameter", "The model's server gives no log probabilities.", "include")
                owes_logprobs &= not piece.text
                if continued:
                    usage = Tokens(prompt.used.input, prompt.used.output + piece.usage.output, prompt.used.cached)
                    yield replace(piece, usage=usage)
                elif repeat:
                    rest, repeat = piece.text[len(repeat) :], repeat[len(piece.text) :]
                    yield Piece(
                        rest, logprobs=piece.logprobs if rest else (), usage=piece.usage if rest else prompt.used
                    )
                else:
                    yield piece
        if repeat:
            raise _Diverged

    async def _exchange(self, body: Json, response_id: str) -> AsyncGenerator[Written, None]:
        wait_s = None
        try:
            async with aclosing(self._server.stream(body, response_id, CompletionReply, _FIRST_TOKEN_WAIT_S)) as reply:
                while (piece := await asyncio.wait_for(anext(reply, None), wait_s)) is not None:
                    wait_s = ENGINE_WAIT_S
                    yield piece
        except TimeoutError:
            raise BackendError("backend_timeout", "The model's server fell silent in mid-reply.") from None
        except BackendError as error:
            too_long = error.problem.code == "context_length_exceeded"
            if wait_s or not (too_long or error.param is not None):
                raise
            if not (too_long and self._server.is_vllm and "max_tokens" in body):
                raise _refusal(error, body) from None
            # vLLM refuses a limit that does not fit beside the prompt. Without one, it writes what does fit.
            unlimited = {name: value for name, value in body.items() if name != "max_tokens"}
            async with aclosing(self._exchange(unlimited, response_id)) as reply:
                async for piece in reply:
                    yield piece


def _refusal(error: BackendError, body: Json) -> Refusal:
    """The server's complaint, with our name for the parameter."""
    if error.problem.code == "context_length_exceeded":
        return Refusal(error.problem.code, error.problem.message, "input")
    named = (error.param or "").partition(".")[0].partition("[")[0]
    if named not in body:
        spelled = error.problem.message.replace("tool choice", "tool_choice")
        named = next((name for name in body if name in spelled and name not in ("model", "stop")), "messages")
    return Refusal("invalid_value", f"The model's server refuses this: {error}", _PARAMS.get(named, named))


def _features(server: ChatServer) -> frozenset[str]:
    if (declared := server.options.llm_features) is not None:
        features = frozenset(declared.lower().replace(",", " ").split())
        if unknown := features - FEATURES:
            raise StartupError(f"--llm-features has no {min(unknown)!r}: choose from {', '.join(sorted(FEATURES))}.")
        return features
    if not server.is_vllm:
        return _USUAL_FEATURES
    # vLLM refuses what its model cannot do, but for one thing: in harmony it never continues a message.
    return FEATURES - {"prefill"} if "gpt-oss" in f"{server.model} {server.described.get('root')}".lower() else FEATURES
