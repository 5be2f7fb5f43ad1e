"""One call's stream: sends its audio, images and tools' outputs to a native model, and renews the model's context."""

import asyncio
import base64
import hashlib
import logging
from collections.abc import Sequence

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from stayline import audio
from stayline.audio.formats import NATIVE, AudioFormat, Conversion
from stayline.domain.validation import Json
from stayline_worker.engine import EngineError, Message, Output, Refusal, ToolCall, Unit
from stayline_worker.engines.sidecar.data_plane import SPEECH_RMS, DataPlane
from stayline_worker.engines.sidecar.frames import FrameQueue
from stayline_worker.engines.sidecar.prompts import escaped, with_recap
from stayline_worker.engines.sidecar.settings import ModelSettings
from stayline_worker.engines.sidecar.sidecar_session import SidecarSession
from stayline_worker.engines.sidecar.sidecar_socket import ConnectionLost, SidecarSocket, Ticket
from stayline_worker.llm.review import Objection, review
from stayline_worker.pcm import PcmBuffer, Reservation

log = logging.getLogger(__name__)

# While it has no part of a unit waiting, the sidecar fills in silence for one that is a moment late. So a long unit is
# sent in chunks of about this length, and a lockstep model's frames behind a few samples, which keep a part waiting.
_CHUNK_MS, _LEAD_IN_SAMPLES = 100, 16
_FLOAT_BYTES = 4
# In which a lockstep model can begin its answer to a turn that a client has ended.
_ANSWER_SILENCE = bytes(1000 * audio.BYTES_PER_MS)
# Neither side has spoken for this long, so a new context loses no question.
_LULL_MS = 2000
# The call ends when the model has failed in so many sessions in a row, each time within so many units.
_MAX_FAILURES, _FAILURE_UNITS = 3, 30
# A tool's output is cut to this. A lockstep model reads one token a frame, and so takes over half a minute for it.
_MAX_OUTPUT_CHARS = 2000


class _Input(Struct, frozen=True):
    """What has been sent to the sidecar's current session."""

    # A hash of the instructions, the voice and the tools that the session was opened with. Empty until one has been.
    opened_with: str = ""
    # Of the prompt and the images.
    context_tokens: int = 0
    temperature: float | None = None
    chunks_sent: int = 0
    epoch: int = 0
    # Chunks before number `listen_until` are sent with `force_listen`. `last_forced` is the last that was.
    listen_until: int = 0
    last_forced: int = -1
    conversion: Conversion = Conversion()
    buffer: bytes = field(default_factory=lambda: PcmBuffer().save())
    lull_ms: int = 0


class _Saved(Struct):
    ticket: Ticket | None = None
    plane: DataPlane = field(default_factory=DataPlane)
    input: _Input = field(default_factory=_Input)
    waiting_pictures: Sequence[str] = ()


class NativeSession:
    def __init__(self, url: str, saved: bytes | None, settings: ModelSettings) -> None:
        state = msgspec.msgpack.decode(saved, type=_Saved) if saved else _Saved()
        self._settings, self._model = settings, settings.model
        self._sidecar = SidecarSession(url, self._model, state.ticket, state.plane)
        self._plane, self._input = state.plane, state.input
        self._frames = FrameQueue(state.waiting_pictures)
        self._failures = 0
        self._chunks_per_unit = max(self._model.period_ms // _CHUNK_MS, 1)
        self._chunk_ms = self._model.period_ms // self._chunks_per_unit

    def save(self) -> bytes:
        return msgspec.msgpack.encode(_Saved(self._sidecar.ticket, self._plane, self._input, self._frames.waiting))

    async def receive(self) -> Sequence[Output]:
        return await self._sidecar.receive()

    async def close(self, *, ended: bool) -> None:
        await self._sidecar.close(ended=ended)

    async def append(self, unit: Unit) -> Sequence[Output]:
        if _typed_question(unit) and not self._model.is_minicpm:
            raise Refusal("text_only_turn_unsupported", f"{self._model.name} answers only speech.")
        self._frames.add(unit.images)
        socket = await self._socket_for(unit)
        if unit.tool_output:
            await self._answer_call(unit.tool_output.signature, unit.tool_output.text)
        await self._send_audio(socket, unit)
        return await self._reviewed_calls(unit)

    # Audio and images

    async def _send_audio(self, socket: SidecarSocket, unit: Unit) -> None:
        """A cancel would make the model forget the conversation, so an interruption is a forced unit of listening."""
        self._plane.next_epoch = unit.epoch
        if unit.epoch != self._input.epoch:
            self._input = replace(self._input, epoch=unit.epoch, listen_until=self._input.chunks_sent + 1)
        buffer = PcmBuffer.restore(self._input.buffer)
        pads_frames = unit.final and self._model.is_lockstep
        conversion, samples = self._input.conversion.feed(_ANSWER_SILENCE if pads_frames else unit.audio)
        if unit.final and not pads_frames:
            samples = self._padding(buffer)
        while reservation := buffer.prepare_append(
            self._payload(samples) | {"force_listen": unit.force_listen},
            operation_id="",
            chunk_period_ms=self._chunk_ms,
            allow_emit=True,
        ):
            samples = b""
            try:
                await self._send_chunk(socket, reservation, unit)
            except ConnectionLost:
                reservation.rollback()
                self._sidecar.lose(socket)
                socket = await self._socket_for(unit)
        is_lull = not (self._plane.speaking or self._plane.open_calls or _is_loud(unit.audio))
        lull_ms = min(self._input.lull_ms + len(unit.audio) // audio.BYTES_PER_MS, _LULL_MS) if is_lull else 0
        self._input = replace(self._input, conversion=conversion, buffer=buffer.save(), lull_ms=lull_ms)

    def _payload(self, samples: bytes) -> Json:
        encoded = base64.b64encode(samples).decode()
        return {"audio": encoded, "format": "pcm_f32le", "sample_rate_hz": self._model.input_rate_hz}

    def _padding(self, buffer: PcmBuffer) -> bytes:
        """Silence that completes the model's unit, and one unit more if it is forced to listen during this one."""
        sent, chunk_bytes = self._input.chunks_sent, self._model.input_rate_hz * self._chunk_ms // 1000 * _FLOAT_BYTES
        unit_bytes, unit_start = self._chunks_per_unit * chunk_bytes, sent - sent % self._chunks_per_unit
        forced = max(self._input.last_forced, self._input.listen_until - 1) >= unit_start
        return bytes(unit_bytes - (sent * chunk_bytes + buffer.pending_byte_count) % unit_bytes + forced * unit_bytes)

    async def _send_chunk(self, socket: SidecarSocket, reservation: Reservation, unit: Unit) -> None:
        payload, number = reservation.payload or {}, self._input.chunks_sent
        forced = not self._model.is_lockstep and (payload["force_listen"] or number < self._input.listen_until)
        completes_unit = (number + 1) % self._chunks_per_unit == 0
        frames = self._frames.next_group(unit) if completes_unit else []
        fields = {name: payload[name] for name in ("audio", "format", "sample_rate_hz")}
        fields |= {"video_frames": frames} if frames else {}
        await socket.send({"type": "input_audio_buffer.append", **fields, "force_listen": forced})
        reservation.commit()
        last_forced = number if forced else self._input.last_forced
        # Of two images in a unit, the sidecar cuts the first into slices.
        size, blocks = self._model.context, 4 if len(frames) > 1 else len(frames)
        tokens = self._input.context_tokens + blocks * (size.image if size else 0)
        self._input = replace(self._input, chunks_sent=number + 1, last_forced=last_forced, context_tokens=tokens)
        if completes_unit:
            self._frames.note_sent()
        # After a whole unit without `force_listen`, the model's speech belongs to the new epoch.
        if completes_unit and last_forced <= number - self._chunks_per_unit and not self._model.is_lockstep:
            self._plane.epoch = self._input.epoch

    # Tool calls

    async def _reviewed_calls(self, unit: Unit) -> list[Output]:
        """The model's tool calls, but for any that is not well formed, of which it is told instead."""
        if not (written := list(self._plane.new_calls)):
            return []
        calls: list[ToolCall] = []
        for call in written:
            verdict = await asyncio.to_thread(review, call.as_tool_call(), self._settings.tools(unit.config))
            if isinstance(verdict, Objection) and not verdict.is_callers_to_mend:
                log.info("Held back a tool call for %s", verdict.kind)
                await self._answer_call(call.call_id, verdict.reason)
            else:
                calls.append(call.as_tool_call())
        del self._plane.new_calls[: len(written)]
        return [Output(calls=tuple(calls))] if calls else []

    async def _answer_call(self, call_id: str, text: str) -> None:
        item = {"type": "function_call_output", "call_id": call_id, "output": escaped(text[:_MAX_OUTPUT_CHARS])}
        while call_id in self._plane.open_calls and (socket := await self._sidecar.socket()):
            try:
                await socket.send({"type": "conversation.item.create", "item": item})
                self._plane.open_calls = [each for each in self._plane.open_calls if each != call_id]
            except ConnectionLost:
                self._sidecar.lose(socket)

    # The model's context

    async def _socket_for(self, unit: Unit) -> SidecarSocket:
        """The sidecar fixes the model's context when a session opens, so a change of context opens a new session."""
        config, opened_with, question = unit.config, self._fingerprint(unit), _typed_question(unit)
        while (socket := await self._sidecar.socket()) and not self._sidecar.failure:
            is_outdated = opened_with != self._input.opened_with or self._is_due_for_renewal(unit)
            answers_lost_call = unit.tool_output and unit.tool_output.signature not in self._plane.open_calls
            if question or answers_lost_call or (is_outdated and not self._plane.speaking):
                break
            try:
                if config.temperature != self._input.temperature:
                    await socket.send({"type": "session.update", "session": {"temperature": config.temperature}})
                    self._input = replace(self._input, temperature=config.temperature)
                return socket
            except ConnectionLost:
                self._sidecar.lose(socket)
        self._count_failure()
        return await self._open(unit, opened_with, question)

    def _fingerprint(self, unit: Unit) -> str:
        parts = [unit.config.instructions, self._settings.voice(unit.config, dict(unit.runtime_config))]
        parts += (msgspec.json.encode(tool).decode() for tool in self._settings.tools(unit.config))
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]

    def _is_due_for_renewal(self, unit: Unit) -> bool:
        slides = unit.runtime_config.get("extra_body", {}).get("sliding_window_mode", "off") != "off"
        if (size := self._model.context) is None or slides:
            return False
        used = self._input.context_tokens + self._input.chunks_sent // self._chunks_per_unit * size.listening
        free = size.total - used - self._plane.spoken_units * (size.speaking - size.listening)
        # A line that is never quiet has no lull.
        return free < (size.spare if self._input.lull_ms >= _LULL_MS else size.spare // 8)

    def _count_failure(self) -> None:
        failure, is_early = self._sidecar.failure, self._input.chunks_sent < _FAILURE_UNITS * self._chunks_per_unit
        self._failures = self._failures + 1 if failure and is_early else 0
        if failure and self._failures >= _MAX_FAILURES:
            raise EngineError("backend_error", f"The model's server fails on this call ({failure.code}).")

    async def _open(self, unit: Unit, opened_with: str, question: str) -> SidecarSocket:
        config, runtime, settings = unit.config, dict(unit.runtime_config), self._settings
        history = list(unit.history())[: -1 if question else None]
        if unit.tool_output and not (history and history[-1].role == "tool"):
            history.append(Message("tool", unit.tool_output.text))
        recapped = with_recap(settings.own_instructions(config), history, self._model.recap_chars)
        instructions = recapped if history else config.instructions
        question = question or ("" if self._input.opened_with else runtime.get("initial_user_text", ""))
        socket = await self._sidecar.open(settings.for_stream(config, runtime, instructions, question))
        self._plane.epoch = unit.epoch
        self._input = _Input(
            opened_with,
            settings.context_tokens(config, runtime, instructions, question),
            config.temperature,
            epoch=unit.epoch,
            conversion=Conversion(NATIVE, AudioFormat("f32", self._model.input_rate_hz)),
            buffer=self._input.buffer,
        )
        if self._model.sees_images:
            self._frames.show_again(unit)
        if self._model.is_lockstep:
            try:
                lead_in = self._payload(bytes(_LEAD_IN_SAMPLES * _FLOAT_BYTES))
                await socket.send({"type": "input_audio_buffer.append", **lead_in})
            except ConnectionLost:
                self._sidecar.lose(socket)
        return socket


def _typed_question(unit: Unit) -> str:
    """MiniCPM-o takes text only as the first turn of a session."""
    history = unit.history() if unit.final else ()
    return history[-1].typed if history and history[-1].role == "user" else ""


def _is_loud(pcm: bytes) -> bool:
    return bool(pcm) and audio.rms(pcm) >= SPEECH_RMS
