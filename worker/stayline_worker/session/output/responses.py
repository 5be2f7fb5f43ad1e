"""The life of a response: asked for, waiting for its input, speaking, ended. It ends exactly once, in `end`.

One response at a time writes to the conversation. Those that are out of band run beside it, and neither they nor
their speech have anything to do with playback or the epoch.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from stayline import audio
from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.audio.formats import Conversion
from stayline.domain import events
from stayline.domain.config import NamedTool, ResponseConfig
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import FunctionCall, Item, Message, Reference, item_id_of
from stayline.domain.limits import MAX_METRICS_BYTES, MAX_OUT_OF_BAND_RESPONSES, MAX_TEXT_CHARS
from stayline.domain.validation import free_json
from stayline_worker.engine import CutShort, Notice, Phrase, Request, ToolCall
from stayline_worker.session.output import heard, prompt, reply
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import Call
from stayline_worker.session.state.snapshot import Response, Turn

# Where speech can interrupt it, a reply is made this far ahead: enough to cover a takeover, little to waste.
LEAD_MS = 3000
# Some clients ask for a response after each output of parallel calls. The first waits this long for the others.
OUTPUT_WAIT_MS = 1000
_DELTA_MS = 200
# A reply that may be thrown away comes after those that a caller is waiting for.
_REHEARSAL_SLACK_MS = 250
_FINISH_REASONS: dict[str | None, str] = {"max_output_tokens": "length", "content_filter": "content_filter"}
_CLEAR: events.InterruptReason = "output_audio_buffer_clear"


class Attempt(NamedTuple):
    """One run of the engine. A response needs another if its context grows before it has begun to speak."""

    response_id: str
    revision: int = 0


class Responses:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._state = call.state

    @property
    def open(self) -> list[Response]:
        state = self._state
        return [state.response, *state.asides] if state.response else list(state.asides)

    def _find(self, attempt: Attempt) -> Response | None:
        return next((response for response in self.open if (response.id, response.revision) == attempt), None)

    def _settings(self, response: Response) -> ResponseConfig:
        return self._call.notes.responses[response.id]

    # Starting

    def check(self, settings: ResponseConfig) -> None:
        """Refuse a response that cannot be started."""
        config, state = settings.config, self._state
        if self._call.config.kind == "transcription":
            raise Refusal("unsupported_in_transcription_session", "A transcription session makes no responses.")
        if settings.out_of_band and len(state.asides) >= MAX_OUT_OF_BAND_RESPONSES:
            raise Refusal("too_many_responses", f"{MAX_OUT_OF_BAND_RESPONSES} out-of-band responses are in progress.")
        if state.response and not settings.out_of_band:
            raise Refusal(
                "conversation_already_has_active_response",
                f"Response {state.response.id} is still in progress: wait for its end, or cancel it.",
            )
        if isinstance(choice := config.tool_choice, NamedTool) and all(t.name != choice.name for t in config.tools):
            raise Refusal("invalid_value", f"There is no tool '{choice.name}' to choose.", "response.tool_choice")
        for index, item in enumerate(settings.context or ()):
            if isinstance(item, Reference):
                self._call.conversation.get(item.id, f"response.input[{index}].id")

    def start(self, settings: ResponseConfig) -> Response:
        call, state = self._call, self._state
        response = Response(call.new_id("resp"), call.conversation.last_id, state.caller_turns, settings.out_of_band)
        response.conversion = Conversion(target=settings.config.output_format)
        call.notes.responses[response.id] = settings
        if settings.out_of_band:
            state.asides.append(response)
        else:
            state.response, state.answer_due, state.signalled = response, False, None
            if settings.context is None and prompt.awaits_outputs(call):
                response.held_until_ms = call.now_ms + OUTPUT_WAIT_MS
        call.emit(events.ResponseCreated(response.id, settings))
        return response

    def answer(self, *, after_silence: bool = False, after_interruption: bool = False) -> None:
        """Respond to the caller's turn: now, or when the response in progress has ended."""
        if self._state.response:
            self._state.answer_due = True
        elif self._call.config.kind == "realtime":
            self.start(
                ResponseConfig(self._call.config, after_silence=after_silence, after_interruption=after_interruption)
            )

    def take_in_output(self) -> None:
        """The conversation now ends in a call's output. A response that has said nothing yet should see it."""
        call, response = self._call, self._state.response
        if response and not (response.has_message or response.streamed) and self._settings(response).context is None:
            response.after_id, response.last_turn = call.conversation.last_id, self._state.caller_turns
            response.revision += 1
            if not prompt.awaits_outputs(call):
                response.held_until_ms = 0

    def advance(self) -> None:
        if (response := self._state.response) and response.held_until_ms <= self._call.now_ms:
            response.held_until_ms = 0

    # What the host reads

    def due(self) -> list[Attempt]:
        """The responses that the engine should be working on."""
        unread = next((turn.number for turn in self._state.turns if self.depends_on_words(turn)), None)
        return [
            Attempt(response.id, response.revision)
            for response in self.open
            if not (response.streamed or response.held_until_ms) and (unread is None or unread > response.last_turn)
        ]

    def depends_on_words(self, turn: Turn) -> bool:
        """Whether a response to this turn has nothing to go on until it is transcribed."""
        return turn.awaits_transcript and (self._call.config.capabilities.needs_words or not turn.awaits_answer)

    def request(self, attempt: Attempt) -> Request:
        response = self._find(attempt)
        assert response is not None
        settings = self._settings(response)
        return Request(
            config=settings.config,
            messages=prompt.messages_for(self._call, response),
            spoken_text=reply.spoken_text(self._message(response)) if response.has_message else "",
            spoken_samples=response.samples,
            after_silence=settings.after_silence,
            after_interruption=settings.after_interruption,
            response_id=response.id,
            conversation_id="" if response.out_of_band else self._call.id_tag,
            runtime_config=self._call.notes.runtime,
            # Nobody is known to be waiting in silence for a response that is out of band.
            slack_ms=(lambda: LEAD_MS) if response.out_of_band else self._slack_ms,
        )

    @property
    def may_foresee(self) -> bool:
        """Whether the engine may work for a response that nobody has asked for yet."""
        config, can = self._call.config, self._call.config.capabilities
        return can.starts_early and config.kind == "realtime" and not (config.streaming or self._state.response)

    def foreseen(self, words: str | None = None, *, after_interruption: bool = False) -> Request:
        """The request of a response that began now, or after a spoken turn with these `words`."""
        call = self._call
        return Request(
            config=call.config,
            messages=prompt.messages_with(call, words),
            after_interruption=after_interruption,
            conversation_id=call.id_tag,
            runtime_config=call.notes.runtime,
            slack_ms=lambda: self._slack_ms() if self._state.response else _REHEARSAL_SLACK_MS,
        )

    def phrase_due_in_ms(self, attempt: Attempt) -> int:
        """How long a response can do without its next phrase. Manual turns and text are not paced."""
        response = self._find(attempt)
        if response is None or response.out_of_band or self._call.config.detection is None:
            return 0
        return 0 if self._settings(response).config.modality == "text" else max(self._slack_ms() - LEAD_MS, 0)

    def _slack_ms(self) -> int:
        return playback.unplayed_ms(self._state.playback)

    # Speaking

    def receive_phrase(self, attempt: Attempt, phrase: Phrase) -> None:
        if (response := self._find(attempt)) is None:
            return
        response.usage = phrase.usage
        settings = self._settings(response)
        written = len(reply.spoken_text(self._message(response))) if phrase.text and response.has_message else 0
        if written + len(phrase.text) > MAX_TEXT_CHARS:
            self.end(response, "incomplete", reason="max_output_tokens")
        elif settings.config.modality == "audio":
            if phrase.text or phrase.audio:
                self._speak(response, phrase)
        elif phrase.text:
            self._keep(response, reply.extended(self._open_message(response), phrase.text, 0))
            self._call.emit(events.TextDelta(response.id, settings, response.item_id, phrase.text))

    def receive_notice(self, attempt: Attempt, notice: Notice) -> None:
        if (response := self._find(attempt)) is None:
            return
        if notice.problem:
            self._call.emit(events.Error(notice.problem))
        with suppress(Refusal):  # What is too large or too deep to be stored and sent is left out.
            if notice.payload is not None:
                payload = free_json(notice.payload, "payload")
                self._call.emit(events.BackendMessage(response.id, self._settings(response), payload))
            if notice.stage_metrics:
                metrics = (response.stage_metrics or {}) | free_json(notice.stage_metrics, "stage_metrics")
                if len(msgspec.json.encode(metrics)) <= MAX_METRICS_BYTES:
                    response.stage_metrics = metrics

    def _speak(self, response: Response, phrase: Phrase) -> None:
        call, item = self._call, self._open_message(response)
        before, samples = response.samples, len(phrase.audio) // SAMPLE_BYTES
        response.samples += samples
        if samples and not response.out_of_band:
            playback.add(self._state.playback, item.id, samples)
            if (recorded_at := call.record(item.id, phrase.audio)) is not None and not before:
                self._keep(response, item := item.with_audio(recorded_at=recorded_at))
        text, mark = phrase.text, None
        if text:
            self._keep(response, item := reply.extended(item, text, response.samples))
            mark = (response.samples // SAMPLES_PER_MS, len(reply.spoken_text(item)))
        reached, settings = heard.progress(call, item.id), self._settings(response)
        for piece in audio.split(phrase.audio, _DELTA_MS) or [b""]:
            before += len(piece) // SAMPLE_BYTES
            response.conversion, encoded = response.conversion.feed(piece)
            progress = events.AudioProgress(before // SAMPLES_PER_MS, reached.played_ms, reached.committed_ms)
            target = response.conversion.target
            call.emit(events.SpeechDelta(response.id, settings, item.id, text, encoded, target, progress, mark))
            text, mark = "", None

    def _open_message(self, response: Response) -> Message:
        if not response.has_message:
            call, settings = self._call, self._settings(response)
            item = reply.empty_message(response.item_id, settings.config)
            response.has_message = True
            if response.out_of_band:
                call.notes.drafts[response.id] = reply.as_spoken(item)
            else:
                call.conversation.insert(item, response.after_id)
            call.emit(events.OutputStarted(response.id, settings, item, response.after_id))
        return self._message(response)

    def _message(self, response: Response) -> Message:
        call = self._call
        item = call.notes.drafts[response.id] if response.out_of_band else call.conversation.get(response.item_id)
        assert isinstance(item, Message)
        return item

    def _keep(self, response: Response, item: Message) -> None:
        if response.out_of_band:
            self._call.notes.drafts[response.id] = item
        else:
            self._call.conversation.replace(item)

    # Ending

    def receive_end(
        self, attempt: Attempt, outcome: CutShort | Problem | None = None, calls: Sequence[ToolCall] = ()
    ) -> None:
        """The engine has finished a response, cut it short, or failed at it."""
        if (response := self._find(attempt)) is None:
            return
        match outcome:
            case None:
                self.end(response, "completed", calls=calls)
            case CutShort(reason):
                self.end(response, "incomplete", reason=reason, calls=calls)
            case Problem():
                self.end(response, "failed", problem=outcome)

    def cancel(self, response_id: str | None) -> None:
        call, state = self._call, self._state
        if aside := next((response for response in state.asides if response.id == response_id), None):
            self.cancel_aside(aside, "client_cancelled")
            return
        target = state.response.id if state.response else None
        if target is None and call.config.duplex and (item_id := heard.still_playing(call)):
            target = _response_of(item_id)
        if target is None or response_id not in (None, target):
            # LiveKit and Pipecat know this error to be harmless by its code or by its first words.
            raise Refusal("response_cancel_not_active", "Cancellation failed: no such response is in progress.")
        self.interrupt("client_cancelled")

    def cancel_aside(self, response: Response, reason: events.InterruptReason) -> None:
        progress = events.AudioProgress(response.samples // SAMPLES_PER_MS)
        self._call.emit(events.Interrupted(response.id, reason, self._state.epoch, progress, was_open=True))
        self.end(response, "cancelled", reason=reason)

    def clear_output(self, response_id: str | None) -> None:
        aimed_well = response_id is None or item_id_of(response_id) == heard.speaking(self._call)
        if not (aimed_well and self.interrupt(_CLEAR)):
            self._call.emit(events.Interrupted(None, _CLEAR, self._state.epoch, events.AudioProgress(), was_open=False))

    def interrupt(self, reason: events.InterruptReason) -> bool:
        """Stop playback, cut history to what was heard, end the response, and make all its speech stale.

        Return whether there was anything to stop.
        """
        call, state = self._call, self._state
        response, item_id = state.response, heard.speaking(call) or ""
        unacknowledged = heard.still_playing(call)
        if not (heard.stop_playback(call) or unacknowledged or response):
            return False
        state.epoch += 1
        state.answer_due, state.listening.overlap_ms = False, 0
        progress = heard.progress(call, item_id)
        call.emit(events.Interrupted(_response_of(item_id), reason, state.epoch - 1, progress, response is not None))
        if response:
            self.end(response, "cancelled", reason=reason)
        return True

    def end(
        self,
        response: Response,
        status: events.ResponseStatus,
        *,
        reason: str | None = None,
        problem: Problem | None = None,
        calls: Sequence[ToolCall] = (),
    ) -> None:
        call, state, settings = self._call, self._state, self._settings(response)
        output: list[Item] = []
        if response.has_message:
            item = reply.finished(self._message(response), response.samples, complete=status == "completed")
            self._keep(response, item)
            output.append(item := item if status == "cancelled" else reply.as_spoken(item))
            previous_id = None if response.out_of_band else call.conversation.previous_id(item.id)
            finish_reason = (
                ("tool_calls" if calls else "stop") if status == "completed" else _FINISH_REASONS.get(reason)
            )
            call.emit(events.OutputDone(response.id, settings, item, previous_id, finish_reason))
        for made in calls:
            output.append(self._issue(response, made, output))
        if status == "completed" and not output and not response.out_of_band:
            call.emit(events.Listening("model_turn_completed_without_output", response.id))

        progress, in_history = heard.progress(call, response.item_id), heard.in_history(call, response.item_id)
        call.emit(
            events.ResponseDone(
                response.id,
                settings,
                status,
                tuple(output),
                response.usage,
                progress,
                in_history,
                reason,
                problem,
                response.stage_metrics,
            )
        )
        del call.notes.responses[response.id]
        if response.out_of_band:
            state.asides.remove(response)
            call.notes.drafts.pop(response.id, None)
            return
        state.response, state.signalled, state.listening.overlap_ms = None, None, 0
        state.model_turns += status in ("completed", "incomplete")
        for turn in state.turns:
            turn.awaits_answer &= turn.number > response.last_turn
        call.release_audio()
        if state.answer_due:
            state.answer_due = False
            self.answer()

    def _issue(self, response: Response, made: ToolCall, before: Sequence[Item]) -> FunctionCall:
        """Calls are committed with the end of their response, so no failure can leave some issued and others not."""
        call = self._call
        item = FunctionCall(call.new_id("item"), call.new_id("call"), made.name, made.arguments, response.id)
        previous_id = before[-1].id if before else response.after_id
        if not response.out_of_band:
            call.conversation.insert(item, previous_id)
        call.emit(events.CallIssued(response.id, self._settings(response), item, previous_id, len(before)))
        return item


def _response_of(item_id: str) -> str:
    return item_id.removeprefix("item_")
