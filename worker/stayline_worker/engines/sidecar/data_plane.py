"""Turns the sidecar's events into `Output`s. vllm-omni calls this the data plane. It is saved with the call."""

import base64
from collections.abc import Sequence

from msgspec import Struct, field

from stayline import audio
from stayline.audio.formats import AudioFormat, Conversion
from stayline.domain.validation import Json
from stayline_worker.engine import Output, ToolCall, turn_id_of

AUDIO_DELTA = "response.output_audio.delta"
_TEXT_DELTAS = ("response.output_audio_transcript.delta", "response.output_text.delta")
# Audio below this, about -46 dBFS, is a pause.
SPEECH_RMS = 0.005
# A lockstep model's turn ends with a pause this long. That of a comma is shorter.
_TURN_END_MS = 560


class ModelCall(Struct, frozen=True):
    """A tool call of the model's, under the sidecar's id."""

    call_id: str
    name: str
    arguments: str

    def as_tool_call(self) -> ToolCall:
        return ToolCall(self.name, self.arguments, signature=self.call_id)


def words_in(event: Json) -> str:
    return str(event.get("delta", "")) if event["type"] in _TEXT_DELTAS else ""


def calls_in(event: Json) -> list[ModelCall]:
    """The sidecar gives each tool call a response of its own, even in the middle of the model's speech."""
    output = event["response"].get("output") or () if event["type"] == "response.done" else ()
    return [ModelCall(it["call_id"], it["name"], it["arguments"]) for it in output if it["type"] == "function_call"]


def decode_audio(conversion: Conversion, event: Json) -> tuple[Conversion, bytes]:
    source = AudioFormat("pcm16", event.get("sample_rate_hz") or 24_000)
    return (conversion if conversion.source == source else Conversion(source)).feed(base64.b64decode(event["delta"]))


class DataPlane(Struct):
    last_seq: int = 0
    # The epoch that the model's speech belongs to. It lags the session's until the model has stopped, and so the
    # worker drops all that the model still says of an interrupted reply.
    epoch: int = 0
    # Each of the sidecar's sessions counts turns from 0, and ours go on from the last.
    first_turn: int = 0
    turn: int = 0
    speaking: bool = False
    spoken_units: int = 0
    conversion: Conversion = Conversion()
    # For a lockstep model: the epoch of its next turn, and for how long it has paused in this one.
    next_epoch: int = 0
    pause_ms: int = 0
    # The tool calls that the call has not been given yet, and the ids of all that await their output.
    new_calls: list[ModelCall] = field(default_factory=list)
    open_calls: list[str] = field(default_factory=list)

    def restart(self, *, is_lost: bool) -> list[Output]:
        """The sidecar's session is over. That breaks off the model's speech, and if it is lost also its listening."""
        outputs = [self._end_turn(cut_short=True)] if self.speaking or is_lost else []
        self.first_turn = self.turn = self.turn + 1
        self.last_seq, self.spoken_units, self.open_calls = 0, 0, []
        return outputs

    def project(self, events: Sequence[Json], *, is_lockstep: bool) -> list[Output]:
        """The last event is not an audio delta, whose words would come in the next."""
        outputs: list[Output] = []
        pcm = b""
        for event in events:
            self.last_seq = event.get("server_event_seq", self.last_seq)
            if event["type"] == AUDIO_DELTA:
                pcm += self._decode(event)
                continue
            if (words := words_in(event)) or pcm:
                outputs += self._take_frame(words, pcm) if is_lockstep else [self._speak(words, pcm)]
                pcm = b""
            if calls := calls_in(event):
                self.new_calls += calls
                self.open_calls += (call.call_id for call in calls)
            elif not is_lockstep:
                outputs += self._take_decision(event)
        return outputs

    def _take_decision(self, event: Json) -> list[Output]:
        if event["type"] == "response.listen":
            return [Output(is_listen=True, epoch=self.epoch)]
        if event["type"] == "response.done":
            return [self._end_turn(cut_short=event["response"].get("status") != "completed")]
        return []

    def _take_frame(self, words: str, pcm: bytes) -> list[Output]:
        """For the sidecar, a lockstep model's silence is a response too, which may never end. So we find its turns."""
        if words.strip() or (pcm and audio.rms(pcm) >= SPEECH_RMS):
            self.epoch, self.pause_ms = self.epoch if self.speaking else self.next_epoch, 0
            return [self._speak(words, pcm)]
        if not self.speaking:
            return []
        self.pause_ms += len(pcm) // audio.BYTES_PER_MS
        return [self._end_turn(cut_short=False) if self.pause_ms >= _TURN_END_MS else self._speak(words, pcm)]

    def _speak(self, words: str, pcm: bytes) -> Output:
        words, self.speaking = words if self.speaking else words.lstrip(), True
        return Output(words, pcm, epoch=self.epoch, turn_id=self.turn)

    def _end_turn(self, *, cut_short: bool) -> Output:
        ended, self.turn, self.speaking = self.turn, self.turn + 1, False
        return Output(end_of_turn=True, cut_short=cut_short, epoch=self.epoch, turn_id=ended)

    def _decode(self, event: Json) -> bytes:
        if (turn := turn_id_of((event.get("metadata") or {}).get("vllm_omni"))) is not None:
            self.turn = max(self.turn, self.first_turn + turn)
        self.spoken_units += 1
        self.conversion, pcm = decode_audio(self.conversion, event)
        return pcm
