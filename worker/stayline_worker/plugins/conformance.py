"""Puts an engine or a provider through what a worker asks of it, and says where it breaks the contract.

A takeover is played with two engines, made separately. Only what a commit would hold passes from one to the other.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np

from stayline import audio
from stayline.domain.limits import ENGINE_WAIT_S, MAX_ENGINE_STATE_BYTES
from stayline.runtime.tasks import Background, cancel
from stayline_worker import engine as contract
from stayline_worker.engine import (
    Capabilities,
    Config,
    CutShort,
    Engine,
    EngineOptions,
    Output,
    Phrase,
    Request,
    SessionState,
    Unit,
)
from stayline_worker.llm.base import LLM, ChatEvent, ChatRequest, Delta, Diverged
from stayline_worker.plugins.policy import Policy
from stayline_worker.plugins.providers import LLM_SEAM, STT_SEAM, TTS_SEAM, Seam
from stayline_worker.plugins.validation import REPLY_PARTS, checked, validate_state
from stayline_worker.stt import STT, AudioStream, Hypothesis, STTRequest
from stayline_worker.stt.streaming.turn import StreamedTurn
from stayline_worker.tts.base import TTS, TTSRequest, speak

_QUESTION = "Please count slowly from one to ten."
# Blocking for this long would be heard in every other call of the worker.
_MAX_STALL_S = 1.0
_CANCEL_WAIT_S = 2.0
_UNIT_MS = 100
_FRAME_BYTES = contract.FRAME_SAMPLES * audio.SAMPLE_BYTES
# How long a streaming model is listened to after the question.
_ANSWER_S = 30

# A check returns a description of what it saw, or raises `_Violation` or `_NotApplicable`.
_Check = Callable[[], Coroutine[Any, Any, str]]


@dataclass(frozen=True)
class CheckResult:
    name: str
    verdict: Literal["ok", "FAIL", "n/a"]
    detail: str


class _Violation(Exception):
    pass


class _NotApplicable(Exception):
    pass


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Violation(otherwise)


async def check(
    start: Callable[[], Awaitable[tuple[Engine, Capabilities]]], question: bytes | None
) -> AsyncIterator[CheckResult]:
    """`start` makes and starts an engine, which validates its shape. Without a spoken `question`, it hears a tone."""
    checks = _Checks(Policy(*await start()), Policy(*await start()), question or _tone())
    yield CheckResult("shape", "ok", f"{checks.engine.adapter_id!r}, with {checks.policy.capabilities}")
    basic = (checks.settings, checks.detection, checks.transcription, checks.reply, checks.cancellation)
    async for result in _results(*basic, checks.reply_takeover, checks.stream_takeover):
        yield result


async def check_providers(options: EngineOptions, question: bytes | None) -> AsyncIterator[CheckResult]:
    """Check each recognizer, chat model and voice that the flags choose from a plugin, without any other model."""
    for seam, exercise in _PROVIDER_CHECKS:
        if plugin := seam.plugin_in(options):
            provider = seam.load(options)
            provider.download()
            await provider.start()
            yield CheckResult("shape", "ok", f"{plugin!r} of {seam.group}")
            async for result in _results(*exercise(provider, question or _tone())):
                yield result


def names_providers(options: EngineOptions) -> bool:
    return any(seam.plugin_in(options) for seam, _ in _PROVIDER_CHECKS)


async def _results(*checks: _Check) -> AsyncIterator[CheckResult]:
    """Run the checks, and then one more: that none of them has blocked the event loop."""
    longest_stall_s = 0.0

    async def watch_loop() -> None:
        nonlocal longest_stall_s
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.01)
            longest_stall_s = max(longest_stall_s, time.monotonic() - before)

    async def event_loop() -> str:
        await asyncio.sleep(0.02)
        _require(longest_stall_s < _MAX_STALL_S, f"it blocked the event loop for {longest_stall_s:.1f} s")
        return f"its longest stall was {longest_stall_s * 1000:.0f} ms"

    async with Background() as background:
        background.spawn(watch_loop())
        for run in (*checks, event_loop):
            name = run.__name__.replace("_", " ")
            try:
                # In a task, so that `watch_loop` gets its turn even if the engine never waits for anything.
                yield CheckResult(name, "ok", await asyncio.wait_for(asyncio.create_task(run()), 3 * ENGINE_WAIT_S))
            except _NotApplicable as reason:
                yield CheckResult(name, "n/a", str(reason))
            except _Violation as fault:
                yield CheckResult(name, "FAIL", str(fault))
            except Exception as error:
                yield CheckResult(name, "FAIL", f"it raised {error!r}")


async def _stops_when_cancelled(work: Coroutine[Any, Any, object]) -> str:
    task = asyncio.create_task(work)
    await asyncio.sleep(0.05)
    task.cancel()
    await asyncio.wait([task], timeout=_CANCEL_WAIT_S)
    _require(task.done(), f"it goes on for over {_CANCEL_WAIT_S:.0f} s after a cancel")
    return "it stops when it is cancelled"


def _cancellation_of(run: _Check) -> _Check:
    async def cancellation() -> str:
        return await _stops_when_cancelled(run())

    return cancellation


def _recognition(stt: STT, question: bytes) -> list[_Check]:
    async def transcription() -> str:
        texts = [checked(heard, Hypothesis).text async for heard in stt.stream(STTRequest(AudioStream(question)))]
        _require(texts, "it must yield a hypothesis, if only an empty one")
        return repr(texts[-1])

    async def streaming() -> str:
        """The question in real time, a pause, and the question again."""
        if not stt.streams:
            raise _NotApplicable("it takes whole turns")
        turn = StreamedTurn(stt, STTRequest(sound := AudioStream(has_ended=False)), lambda _: asyncio.sleep(0, True))
        async with Background() as background:
            background.spawn(turn.run())
            for chunk in audio.split(question, _UNIT_MS):
                turn.append(chunk)
                await asyncio.sleep(_UNIT_MS / 1000)
            takes_flushes, flushed, draft = sound.takes_flushes, await turn.at_pause(), turn.draft.text
            _require(
                flushed or not takes_flushes, "it must answer each flush with a hypothesis that has it as `flushed`"
            )
            turn.append(question)
            text = checked(await turn.at_end(), Hypothesis).text
        _require(not flushed or not draft or len(text) > len(draft), "each hypothesis must have the whole turn so far")
        return f"{'at a flush' if flushed else 'as a draft'} {draft!r}, and after the same again {text!r}"

    return [transcription, streaming, _cancellation_of(transcription)]


def _chat(llm: LLM, question: bytes) -> list[_Check]:
    async def words_after(said: str) -> str:
        call = Request(Config("", max_output_tokens=64), [contract.Message("user", _QUESTION)], said)
        events = [event async for event in llm.stream(ChatRequest.for_call(call))]
        _require(all(isinstance(event, ChatEvent) for event in events), "it must yield Delta, ToolCall or CutShort")
        return "".join(event.text for event in events if isinstance(event, Delta))

    async def reply() -> str:
        _require(words := await words_after(""), "it said nothing")
        return repr(words[:200])

    async def reply_takeover() -> str:
        whole = await words_after("")
        try:
            return f"then {(await words_after(whole[: len(whole) // 2]))[:200]!r}"
        except Diverged:
            return "it never says the same twice, so it ends the reply as incomplete"

    return [reply, _cancellation_of(reply), reply_takeover]


def _speech(tts: TTS, question: bytes) -> list[_Check]:
    async def speech() -> str:
        for voice in tts.voices.names or [""]:
            _require(any(pcm := await speak(tts, TTSRequest(_QUESTION, voice))), f"its voice {voice!r} is silent")
        return _described(_QUESTION, pcm)

    return [speech, _cancellation_of(speech)]


_PROVIDER_CHECKS: list[tuple[Seam[Any], Callable[[Any, bytes], list[_Check]]]] = [
    (STT_SEAM, _recognition),
    (LLM_SEAM, _chat),
    (TTS_SEAM, _speech),
]


def _tone() -> bytes:
    """Two seconds that rise in pitch, so that no two pieces are alike."""
    times = np.arange(2 * audio.SAMPLE_RATE) / audio.SAMPLE_RATE
    return audio.to_pcm((0.3 * np.sin(2 * np.pi * (200 + 100 * times) * times)).astype(np.float32))


def _described(text: str, pcm: bytes) -> str:
    return f"{text[:200]!r} and {len(pcm) // audio.BYTES_PER_MS} ms of audio"


def _joined(pieces: Sequence[Phrase | Output]) -> tuple[str, bytes]:
    _require(all(len(piece.audio) % audio.SAMPLE_BYTES == 0 for piece in pieces), "audio must be whole 16-bit samples")
    return "".join(piece.text for piece in pieces), b"".join(piece.audio for piece in pieces)


class _Checks:
    def __init__(self, policy: Policy, successor: Policy, question: bytes) -> None:
        self.policy, self.engine = policy, policy.engine
        self._successor = successor.engine
        self._question = question

    async def _open(self, *, auto: bool = False) -> tuple[Config, dict[str, object]]:
        return await self.policy.open(Config(self.engine.adapter_id, auto_response=auto, max_output_tokens=64))

    async def settings(self) -> str:
        _require(self.engine.adapter_id == self._successor.adapter_id, "two engines of the same flags differ in name")
        config, runtime = await self._open()
        changed = msgspec.structs.replace(config, temperature=0.5)
        _require(self.policy.update(changed, runtime) == self.policy.update(changed, runtime), "an update must be pure")
        return "a session opens with the defaults, and takes an update"

    async def detection(self) -> str:
        frames = len(self._question) // _FRAME_BYTES
        scores = await self.engine.detector().score(self._question[: frames * _FRAME_BYTES])
        in_range = all(0 <= score <= 1 for score in scores)
        _require(len(scores) == frames and in_range, "it needs one score, 0 to 1, a frame")
        quiet = await self.engine.detector().score(bytes(20 * _FRAME_BYTES))
        _require(max(quiet) < 0.5, "it takes silence for speech")
        return f"{sum(score >= 0.5 for score in scores)} of {frames} frames are speech"

    async def transcription(self) -> str:
        silence = bytes(2000 * audio.BYTES_PER_MS)
        _require(await self.engine.transcribe(silence, None) == "", "it finds words in silence")
        _require(isinstance(words := await self.engine.transcribe(self._question, None), str), "it must give a string")
        if self.policy.capabilities.judges_turns:
            finished = (await self.engine.judge(self._question, None)).finished
            _require(finished is None or 0 <= finished <= 1, "a judgement is from 0 to 1")
        if not self.policy.capabilities.streams_turns:
            return repr(words)
        listener = self.engine.listen(None, contract.Hints())
        async with Background() as background:
            background.spawn(listener.run())
            for chunk in audio.split(self._question, _UNIT_MS):
                listener.append(chunk)
                await asyncio.sleep(_UNIT_MS / 1000)
            streamed = checked(await listener.at_end(), contract.Judgement).transcript
        _require(bool(streamed) == bool(words), f"it hears {words!r} in the whole turn, but streamed {streamed!r}")
        return f"{words!r}, and streamed {streamed!r}"

    async def _request(self) -> Request:
        config, runtime = await self._open()
        if config.streaming:
            raise _NotApplicable("its sessions are streams")
        message = contract.Message("user", _QUESTION, self._question if config.capabilities.hears_audio else b"")
        return Request(config, [message], response_id="resp_check", runtime_config=runtime)

    async def _reply(self, engine: Engine, request: Request) -> tuple[list[Phrase], bool]:
        """The phrases that say something, and whether the engine gave up with a `CutShort` that has no reason."""
        async with aclosing(engine.respond(request)) as reply:
            parts: list[object] = [part async for part in reply]
        _require(all(isinstance(part, REPLY_PARTS) for part in parts), "it yields a stranger")
        phrases = [part for part in parts if isinstance(part, Phrase) and (part.text or part.audio)]
        return phrases, CutShort() in parts

    async def reply(self) -> str:
        phrases, _ = await self._reply(self.engine, await self._request())
        _require(phrases, "it said nothing")
        return _described(*_joined(phrases))

    async def cancellation(self) -> str:
        return await _stops_when_cancelled(self._reply(self.engine, await self._request()))

    async def reply_takeover(self) -> str:
        request = await self._request()
        phrases, _ = await self._reply(self.engine, request)
        if len(phrases) < 2:
            raise _NotApplicable("its reply is one phrase, so there is no middle to take over in")
        text, pcm = _joined(phrases[: len(phrases) // 2])
        later = replace(request, spoken_text=text, spoken_samples=len(pcm) // audio.SAMPLE_BYTES)
        rest, gave_up = await self._reply(self._successor, later)
        rest_text, rest_pcm = _joined(rest)
        # A second half that begins like the first is a repetition, unless the uninterrupted reply does that too.
        usual_text, usual_pcm = _joined(phrases[len(phrases) // 2 :])
        repeats_words = text.strip() and rest_text.startswith(text)
        _require(not repeats_words or usual_text.startswith(text), "it repeats its words")
        _require(not (pcm and rest_pcm.startswith(pcm)) or usual_pcm.startswith(pcm), "it repeats its audio")
        _require(rest or gave_up, "it drops the rest of the reply, and does not say so with CutShort")
        return "it ends the reply as incomplete" if gave_up and not rest else f"then {_described(rest_text, rest_pcm)}"

    async def stream_takeover(self) -> str:
        config, runtime = await self._open(auto=True)
        if not config.streaming:
            raise _NotApplicable("it does not stream")
        units = [Unit(config, pcm, runtime_config=runtime) for pcm in audio.split(self._question, _UNIT_MS)]
        units.append(Unit(config, b"", final=True, runtime_config=runtime))
        runs = [await self._stream(units, at) for at in (None, None, len(units) // 2)]
        plain, again, taken_over = map(_joined, runs)
        _require(any(plain), "it said nothing. A real model needs a spoken question")
        if any(output.cut_short for output in runs[-1]):
            _require(any(taken_over), "after a takeover it says nothing")
            return f"it says that a takeover breaks its turn off, and went on to say {_described(*taken_over)}"
        if plain != again:
            _require(any(taken_over), "after a takeover it says nothing")
            return f"it never says the same twice, and went on to say {_described(*taken_over)}"
        _require(taken_over == plain, f"it said {_described(*plain)}, but with a takeover {_described(*taken_over)}")
        return f"the same with a takeover as without: {_described(*taken_over)}"

    async def _stream(self, units: Sequence[Unit], take_over_at: int | None) -> list[Output]:
        """A model with a `chunk_period_ms` is fed in real time, and then fed silence until its turn ends."""
        stream, period_ms = (
            _CommittedStream(self.engine.create_session_state(None)),
            self.policy.capabilities.chunk_period_ms,
        )
        filler = replace(units[0], audio=bytes(_UNIT_MS * audio.BYTES_PER_MS))
        try:
            for index, unit in enumerate(itertools.chain(units, [filler] * (_ANSWER_S * 1000 // _UNIT_MS))):
                if index == take_over_at:
                    await stream.close(ended=False)
                    stream = _CommittedStream(self._successor.create_session_state(stream.saved), stream.outputs)
                has_answered = any(output.end_of_turn and not output.cut_short for output in stream.outputs)
                if index >= len(units) and (not period_ms or has_answered):
                    break
                stream.commit(await stream.state.append(unit))
                await asyncio.sleep(_UNIT_MS / 1000 if period_ms else 0)
        finally:
            await stream.close(ended=True)
        return stream.outputs


class _CommittedStream:
    """A session's state, with what a worker would have committed of it."""

    def __init__(self, state: SessionState, outputs: Sequence[Output] = ()) -> None:
        self.state = validate_state(state)
        self.outputs = list(outputs)
        self.saved: bytes | None = None
        self._receiving = asyncio.create_task(self._receive())

    def commit(self, outputs: Sequence[Output]) -> None:
        self.outputs += outputs
        self.saved = self.state.save()
        fits = isinstance(self.saved, bytes) and len(self.saved) <= MAX_ENGINE_STATE_BYTES
        _require(fits, "it must save 64 KiB at most")

    async def _receive(self) -> None:
        while True:
            self.commit(await self.state.receive())
            await asyncio.sleep(0)

    async def close(self, *, ended: bool) -> None:
        failure = self._receiving.exception() if self._receiving.done() and not self._receiving.cancelled() else None
        await cancel([self._receiving])
        await self.state.close(ended=ended)
        if failure:
            raise failure
