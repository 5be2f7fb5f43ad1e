"""`Session`: one call's state machine, for every dialect. It does no I/O, reads no clock and starts no work.

| The host | by calling |
|---|---|
| gives it a command | `receive` |
| tells it who else attends | `start_recording`, `set_listened`, `note_owner` |
| gives it the time | `advance`, `receive_quiet`, `receive_stall`; `deadline_ms` says when |
| asks what it needs done | `needs`, `input_for`, `phrase_due_in_ms`, `turns_to_stream`, `input_audio` |
| gives it an engine's result | `receive_result`, or `fail` |
| takes its changes | `begin_tool_call`, `take_events`, `for_caller`, `take_changes` |
| restores it | `restore`, `restore_audio` |

What it needs follows from its state alone. So a successor that has restored the state is told to do the same work,
and a takeover needs no code of its own, but for a tool call that must not be made twice.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from stayline.audio import BYTES_PER_MS
from stayline.domain import commands, events
from stayline.domain.agents import Agent
from stayline.domain.config import Config
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import Problem, Refusal, of_event
from stayline.domain.items import FramesWanted, Item
from stayline.domain.limits import KIB
from stayline.domain.record_events import Incident
from stayline.domain.served_tools import OUTCOME_UNKNOWN, ToolResult
from stayline_worker.session import needs
from stayline_worker.session.dispatch import Dispatcher
from stayline_worker.session.input import notes, sight
from stayline_worker.session.input.tool_outputs import deadlines
from stayline_worker.session.needs import Input, Need, ReadAhead, Respond, Result, RunJob, RunTool, TurnSpan
from stayline_worker.session.output import captions, goodbye, heard, privacy, requests, utterances
from stayline_worker.session.output.carrier import actions
from stayline_worker.session.output.tools import delegation, mcp, runs, secret_entry
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import Changes, Rules, SessionData, decode_documents
from stayline_worker.session.state.held_turns import digest_of
from stayline_worker.session.state.input_buffer import Appended, BufferCheckpoint
from stayline_worker.session.state.recorder import Recorder
from stayline_worker.session.state.snapshot import Documents, State

# A commit has all that a reply has made since the last one, up to about this much.
_COMMIT_EVENTS, _COMMIT_BYTES = 128, 256 * KIB
# Listeners get the caller's voice in pieces of about this much.
_VOICE_BYTES = 100 * BYTES_PER_MS
_DELTAS = (events.SpeechDelta, events.TextDelta)


class Saved(NamedTuple):
    """What the `Changes` so far add up to, and the checkpoint from which its audio is still needed."""

    state: State
    documents: Mapping[str, bytes]
    items: Iterable[Item]
    checkpoint: BufferCheckpoint
    images: Mapping[str, bytes] = MappingProxyType({})


class Status(NamedTuple):
    epoch: int
    attached: bool
    closed: bool
    responding: bool
    stale_output_dropped: int
    has_sidebands: bool
    listened: bool
    # The call has been hung up, and waits only for the goodbye.
    is_ending: bool
    is_phone_call: bool


class HeldAudio(NamedTuple):
    """Where a command's audio went: into the input buffer up to sample `end`, or among the uploads under a digest."""

    before: BufferCheckpoint
    end: int = 0
    appended: Appended | None = None
    digest: str | None = None


class Session:
    def __init__(self, data: SessionData) -> None:
        """Use `open` or `restore`."""
        self._data = data
        self._parts = parts = Dispatcher(data)
        self._last_message_ms = data.now_ms
        self._read_ahead: ReadAhead | None = None
        # For each kind of need: what makes its input, and what receives its result.
        self._handlers: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], None]]] = {
            needs.ScoreAudio: (parts.detection.unscored_audio, parts.detection.receive_scores),
            needs.TranscribeTurn: (parts.turns.utterance, parts.turns.receive_transcript),
            needs.JudgeExcerpt: (parts.detection.utterance, parts.detection.receive_judgement),
            needs.FollowSpeech: (parts.detection.utterance, parts.turns.following.receive),
            needs.Speculate: (parts.detection.speculative_request, lambda *_: None),
            ReadAhead: (lambda need: requests.ahead(data, need), self._note_read_ahead),
            Respond: (partial(requests.request, data), parts.responses.receive),
            needs.SayHoldingPhrase: (parts.responses.stalls.request, parts.responses.stalls.receive),
            needs.FeedUnit: (parts.stream.unit, parts.stream.receive_fed),
            needs.AwaitOutput: (lambda _: None, parts.stream.receive_outputs),
            needs.ListTools: (lambda _: None, parts.responses.receive_listing),
            RunTool: (partial(runs.request, data), parts.responses.receive_tool_result),
            RunJob: (partial(delegation.request, data), partial(delegation.receive, data)),
        }

    @classmethod
    def open(cls, rules: Rules, id_tag: str, config: Config, runtime: dict[str, Any], now_ms: int = 0) -> Self:
        """`id_tag` goes into every id that the session issues."""
        history = config.live.history if config.live else ()
        team, config = config.team, replace(config, team=None, live=config.live and replace(config.live, history=()))
        data = SessionData(
            rules, id_tag, Documents(config, runtime, team=team), State(), (), BufferCheckpoint(), now_ms
        )
        session = cls(data)
        if config.phone:
            session._parts.await_first_stream()
        data.emit(events.SessionCreated(config, heard.turn_status(data)))
        for message in history:
            notes.add_message(data, message.role, message.text)
        mcp.update_listings(data)
        if config.is_outbound:
            session._parts.answerer.begin()
        else:
            session._parts.greeter.begin()
        return session

    @classmethod
    def restore(cls, rules: Rules, id_tag: str, saved: Saved, now_ms: int) -> Self:
        """Rebuild a stored session. Then give `restore_audio` each command since the saved checkpoint."""
        data = SessionData(
            rules, id_tag, decode_documents(saved.documents), saved.state, saved.items, saved.checkpoint, now_ms
        )
        data.take_changed_documents()
        data.images.restore(saved.images)
        session = cls(data)
        if lost := runs.lost(data):
            session.receive_result(lost, ToolResult(OUTCOME_UNKNOWN, failed=True, is_unanswered=True))
        return session

    def restore_audio(self, command: commands.Command, appended: Appended | None) -> HeldAudio | None:
        """Put back the audio of a command that an earlier owner acted on, as `receive` reported it then."""
        before = self.checkpoint
        if isinstance(command, commands.AppendAudio):
            assert appended is not None
            self._data.input_buffer.replay(command.audio, appended)
        elif isinstance(command, commands.CreateItem) and command.audio:
            self._data.held_turns.add_upload(command.audio)
        return self._held_audio(command, before)

    # Others who attend

    def start_recording(self) -> None:
        self._data.recorder = Recorder(self._data.state)

    def set_listened(self, listened: bool) -> None:
        self._parts.set_listened(listened)

    def note_owner(self, worker: str, *, took_over: bool) -> None:
        self._data.record_events.append(Incident(self._data.now_ms, "takeover" if took_over else "assigned", worker))

    # Commands

    def receive(self, command: commands.Command) -> HeldAudio | None:
        """A command with audio must stay in the store for as long as `needs_audio` says so."""
        data, before = self._data, self.checkpoint
        if not data.state.closed:
            if not command.sideband:
                self._last_message_ms = data.now_ms
            earlier = len(data.events)
            try:
                self._parts.dispatch(command)
            except Refusal as refusal:
                data.emit(events.Error(of_event(refusal, command.event_id), to=command.sideband or events.CALLER))
            for event in data.events[earlier:] if command.event_id else ():
                event.client_event_id = command.event_id
            if isinstance(command, commands.Presence):
                self.receive_stall()
            self._parts.responses.serve_pending_call()
            self._parts.detection.advance()
            data.held_turns.release_audio()
            self._note_change()
        return self._held_audio(command, before)

    def _held_audio(self, command: commands.Command, before: BufferCheckpoint) -> HeldAudio | None:
        if isinstance(command, commands.AppendAudio):
            return HeldAudio(before, self._data.input_buffer.end, self._data.input_buffer.last_append)
        if isinstance(command, commands.CreateItem) and command.audio:
            return HeldAudio(before, digest=digest_of(command.audio))
        return None

    @property
    def congested(self) -> bool:
        """Whether commands must wait until the engine has worked off some of the input."""
        return self._data.held_turns.overfull or self._parts.stream.behind

    def retained_at(self, item_id: str) -> int | None:
        """From where in the retained speech a `RetrieveItem` must be given its item's audio, if that is still kept."""
        return self._parts.editing.retained_at(item_id)

    def fail(self, problem: Problem) -> None:
        self._parts.close(problem.code, problem.code, problem)

    def refuse(self, problem: Problem) -> None:
        """Fail a session that has just been opened, so that its client hears nothing but why."""
        self._data.take_events()
        self.fail(problem)

    # Time

    def advance(self, now_ms: int) -> None:
        data = self._data
        earlier_ms, data.now_ms = data.now_ms, now_ms
        if data.recorder:
            data.recorder.follow_playback(now_ms)
        playback.advance(
            data.state.playback, now_ms, attached=data.state.is_playing, keeps_played=bool(data.state.playout)
        )
        captions.advance(data)
        self._parts.advance_line()
        if goodbye.is_over(data):
            self._parts.hang_up(data.state.end_reason or EndReason())
        actions.advance(data)
        self._parts.greeter.advance()
        self._parts.responses.advance()
        self._parts.detection.advance()
        self._parts.responses.stalls.note_outage(earlier_ms)
        self._note_change()
        if self._parts.responses.stalls.has_hung:
            self._parts.give_up_response()

    def _note_change(self) -> None:
        self._parts.advance_line()
        self._parts.stream.advance()
        deadlines.advance(self._data)
        self._parts.responses.stalls.advance()
        self._parts.silent_line.advance()

    def deadline_ms(self) -> int | None:
        """When time alone will next change something: call `advance` and `receive_quiet` then."""
        parts = self._parts
        timed = (parts.detection, parts.stream, parts.keypad, parts.greeter, parts.responses, parts.responses.stalls)
        modules = (goodbye, actions, captions, utterances, secret_entry, deadlines)
        due = [self._timeout_ms(), *(part.deadline_ms() for part in timed)]
        return min(filter(None, [*due, *(each.deadline_ms(self._data) for each in modules)]), default=None)

    def _timeout_ms(self) -> int | None:
        timeout_s = self._data.config.idle_timeout_s
        return self._last_message_ms + int(timeout_s * 1000) if timeout_s and self._data.state.attached else None

    def receive_quiet(self) -> None:
        """The client is attached and none of its input is waiting, so it really is silent: timers may fire."""
        if (timeout_ms := self._timeout_ms()) is not None and self._data.now_ms >= timeout_ms:
            self._parts.close("timeout", "session_idle")
        if self._data.recorder:
            self._data.recorder.note_quiet(self._data.now_ms)
        self._parts.detection.receive_quiet()
        self._parts.stream.receive_quiet()
        self._parts.keypad.receive_quiet()
        if self._parts.silent_line.receive_quiet():
            self._parts.hang_up(EndReason("caller_silent"))
        deadlines.receive_quiet(self._data, self._parts.responses)
        self._parts.responses.serve_pending_call()
        self._parts.stream.advance()
        self._data.held_turns.release_audio()

    def receive_stall(self) -> None:
        """Input could not have reached us until now, so its absence says nothing of the client: timers restart."""
        self._last_message_ms = self._data.now_ms
        self._parts.detection.note_audio()
        self._parts.stream.note_input()
        self._parts.keypad.receive_stall()
        self._parts.silent_line.receive_stall()
        if self._data.recorder:
            self._data.recorder.note_stall()

    # The engine

    def needs(self) -> list[Need[Any, Any]]:
        """All that the engine should be doing now."""
        data, parts, pauses = self._data, self._parts, self._parts.detection.pauses
        if data.state.closed:
            return []
        turn = parts.turns.due_transcription()
        candidates: tuple[Need[Any, Any] | None, ...] = (
            needs.TranscribeTurn(turn.number) if turn and not pauses.transcribing(turn) else None,
            pauses.due(),
            parts.turns.following.due(),
            parts.detection.due_speculation(),
            self._due_read_ahead(),
            parts.stream.due(),
            parts.responses.stalls.due(),
            needs.AwaitOutput() if data.config.streaming else None,
            self.tool_call,
            self.job,
        )
        return [*filter(None, candidates), *mcp.due_listings(data), *requests.due(data)]

    def input_for(self, need: Need[Input, Any]) -> Input:
        """What to give the engine for a need that `needs` lists at this moment."""
        given: Input = self._handlers[type(need)][0](need)
        return given

    def receive_result(self, need: Need[Any, Result], result: Result) -> None:
        self._handlers[type(need)][1](need, result)
        self._parts.responses.serve_pending_call()
        self._note_change()

    def turns_to_stream(self) -> list[TurnSpan]:
        """The turns whose audio an engine that `streams_turns` should have been given by now."""
        return self._parts.turns.to_stream()

    def input_audio(self, start: int, end: int) -> bytes:
        return self._data.input_buffer.read(start, end)

    def phrase_due_in_ms(self, need: Respond) -> int:
        return requests.phrase_due_in_ms(self._data, need)

    @property
    def config(self) -> Config:
        return self._data.config

    @property
    def agents(self) -> list[Agent]:
        """The agent that has the call, if any, and then those that it can be handed to."""
        team = self._data.documents.team
        members = (member.agent for member in team.members.values()) if team else ()
        return [agent for agent in (self._data.config.agent, *members) if agent]

    @property
    def frames_wanted(self) -> FramesWanted:
        return sight.frames_wanted(self._data)

    @property
    def engine_state(self) -> bytes | None:
        """What a streaming engine last saved, here or on an earlier worker."""
        return self._data.documents.engine_state

    def _due_read_ahead(self) -> ReadAhead | None:
        data = self._data
        if not requests.may_start_early(data) or data.state.turns or self._parts.detection.pauses.judgement:
            return None
        # Either result will change the prompt, and its response should find the model free.
        if mcp.due_listings(data) or runs.under_way(data):
            return None
        version = data.state.ids_issued + len(data.conversation) + data.updates
        need = ReadAhead(version, self._parts.turns.following.stable_words, self._parts.turns.view)
        return None if need == self._read_ahead else need

    def _note_read_ahead(self, need: ReadAhead, _: None) -> None:
        self._read_ahead = need

    # Tool servers and delegates

    @property
    def has_tool_call_to_begin(self) -> bool:
        return runs.ready(self._data) is not None

    def begin_tool_call(self) -> None:
        """Mark the next MCP or HTTP call as begun, if one is waiting. Not for a host that is about to let go."""
        runs.begin(self._data)

    @property
    def tool_call(self) -> RunTool | None:
        """The call that is marked as begun and has no result. Its result is lost if the session moves now."""
        return runs.due(self._data)

    @property
    def awaits_secret(self) -> bool:
        """Whether the caller is being asked to key in a secret parameter."""
        return runs.awaited_secret(self._data) is not None

    @property
    def job(self) -> RunJob | None:
        """The delegate's response that is under way. It goes on wherever the session moves."""
        return delegation.due(self._data)

    @property
    def job_cursor(self) -> int:
        return self._data.state.job_cursor

    # The carrier

    @property
    def awaits_carrier(self) -> bool:
        return actions.awaits_carrier(self._data)

    @property
    def is_transferring(self) -> bool:
        return actions.is_transferring(self._data)

    # Changes

    @property
    def status(self) -> Status:
        state = self._data.state
        responding = bool(state.response or state.out_of_band)
        others = (state.has_sidebands, state.listened, bool(state.hangup_by_ms))
        return Status(
            state.epoch,
            state.attached,
            state.closed,
            responding,
            state.stale_output_dropped,
            *others,
            bool(self._data.config.phone),
        )

    @property
    def playback(self) -> tuple[tuple[tuple[str, int], ...], int]:
        """The id and the samples of each item that may still be playing, and how many samples have been played."""
        clock = self._data.state.playback
        return tuple((clip.item_id, clip.samples) for clip in clock.clips), clock.played

    @property
    def has_events(self) -> bool:
        return bool(self._data.events) or len(self._data.voice_for_listeners) >= _VOICE_BYTES

    @property
    def has_full_commit(self) -> bool:
        """Whether replies must wait until the events so far have been taken, so that none pile up."""
        said = self._data.events
        size = sum(len(each.text) + len(getattr(each, "audio", b"")) for each in said if isinstance(each, _DELTAS))
        return len(said) >= _COMMIT_EVENTS or size >= _COMMIT_BYTES

    @property
    def has_new_engine_state(self) -> bool:
        """New state may stand for a change in a sidecar, which no fence can undo, so it must be committed at once."""
        return self._data.stored_documents.get("engine_state") != self._data.documents.engine_state

    def take_events(self) -> list[events.Event]:
        if not self._data.state.closed:
            self._parts.editing.make_room()
        return self._data.take_events()

    def for_caller(self, taken: Iterable[events.Event]) -> list[events.Event]:
        """What the caller is shown of the events that have just been taken."""
        return privacy.for_caller(self._data, taken)

    def take_changes(self, *, stale_dropped: int = 0) -> Changes:
        """Call it after `take_events`, with the number of wire events that were left out for being stale."""
        self._data.count_stale(stale_dropped)
        return self._data.take_changes()

    @property
    def checkpoint(self) -> BufferCheckpoint:
        """The input buffer's end, from which a successor can go on once no audio before it is needed."""
        return self._data.input_buffer.checkpoint

    def needs_audio(self, audio: HeldAudio) -> bool:
        return audio.end > self._data.held_turns.oldest_needed or audio.digest in self._data.held_turns.uploads
