"""Plays one scenario in one call."""

import asyncio
import base64
import time
from dataclasses import dataclass
from typing import ClassVar

from stayline import audio
from stayline.dialects.realtime.settings import GA_FORMATS
from stayline.domain.validation import Json
from stayline.runtime.tasks import Background
from stayline_cli.scenarios.agent import Agent, Broken
from stayline_cli.scenarios.callers import ScriptedCaller
from stayline_cli.scenarios.conditions import Condition
from stayline_cli.scenarios.connection import Connection
from stayline_cli.scenarios.microphone import Microphone
from stayline_cli.scenarios.scenario import Line, Scenario
from stayline_cli.scenarios.transcript import Transcript
from stayline_cli.scenarios.voice import Voice

# Between two answers in one turn. It is shorter than any usual closing silence.
_BREATH_MS = 200
_DETECTION_WAIT_S = 10.0
# They do not count against `max_turns`.
_MAX_EXTRA_TURNS = 20
_TRANSCRIBER = "whisper-1"


@dataclass
class Play:
    scenario: Scenario
    condition: Condition
    caller: ScriptedCaller
    voice: Voice | None
    connection: Connection
    transcript: Transcript
    # For each answer of the agent's, with its tool calls.
    timeout_s: float
    _AGENT: ClassVar[type[Agent]] = Agent

    async def run(self) -> None:
        self._agent = agent = self._AGENT(
            self.connection, self.scenario.results, self.condition.format, self.transcript
        )
        async with Background() as self._background:
            self._background.spawn(agent.listen())
            self._background.spawn(agent.run_tools())
            await self._configure()
            if greeting := self.scenario.greeting:
                await agent.greet(None if greeting is True else greeting)
                self._line_ended_at = time.monotonic()
            await self._converse(awaits_answer=bool(greeting))

    @property
    def _has_microphone(self) -> bool:
        return self.condition.is_spoken

    async def _configure(self) -> None:
        await self.connection.send({"type": "session.update", "session": self._session()})
        await self._agent.until(lambda: self._agent.is_configured, self.timeout_s, "the session was not updated")
        self._microphone = Microphone(self.condition, self.connection.send)
        if self._has_microphone:
            self._background.spawn(self._microphone.run())

    def _session(self) -> Json:
        """The scenario's session, with the audio settings that the condition needs."""
        session: Json = {"type": "realtime"} | self.scenario.session
        given, both = session.get("audio") or {}, {"format": GA_FORMATS[self.condition.format.encoding]}
        heard = (given.get("input") or {}) | both | ({} if self.condition.is_spoken else {"turn_detection": None})
        heard["transcription"] = {"model": _TRANSCRIBER} | (heard.get("transcription") or {})
        return session | {"audio": {"input": heard, "output": (given.get("output") or {}) | both}}

    async def _converse(self, *, awaits_answer: bool) -> None:
        turns_left, transcript = self.scenario.max_turns, self.transcript
        while True:
            interruption = self.caller.interruption() if awaits_answer else None
            if awaits_answer:
                await self._hear_answer(interruption.interrupt if interruption else None)
            if not interruption and (answer := self.caller.read_backs.answer(transcript)):
                if transcript.extra_turns == _MAX_EXTRA_TURNS:
                    raise Broken(f"the values were not right after {_MAX_EXTRA_TURNS} turns of reading back")
                transcript.extra_turns += 1
                # Without a voice, the caller types what the scenario has no sound for.
                is_voiceless = self.voice is None and answer.say is not None and not answer.sound
                await self._say([Line(type=answer.words) if is_voiceless else answer], interrupts=False)
                continue
            if not (lines := [interruption] if interruption else await self.caller.next_lines(transcript)):
                return
            if not turns_left:
                raise Broken(f"the call had not ended after {self.scenario.max_turns} turns")
            await self._say(lines, interrupts=interruption is not None)
            turns_left, awaits_answer = turns_left - 1, True

    async def _hear_answer(self, interrupt_after_s: float | None) -> None:
        agent = self._agent
        await agent.until(lambda: agent.first_audio_at or agent.has_answered, self.timeout_s, "no answer began")
        if self.condition.drops and agent.first_audio_at:
            self._drop("as the agent began to speak")
        if interrupt_after_s is None:
            await agent.until(lambda: agent.has_answered, self.timeout_s, "the answer did not end")
        else:
            await asyncio.sleep(interrupt_after_s)
        first = agent.first_audio_at
        self.transcript.first_audio_s.append(first and max(first - self._line_ended_at, 0))

    async def _say(self, lines: list[Line], *, interrupts: bool) -> None:
        agent, is_spoken = self._agent, self._has_microphone
        sounds = [await self._sound_of(line) for line in lines if self._is_audio(line)]
        typed = " ".join(line.words for line in lines if not self._is_audio(line)).strip()
        keys = "".join(line.pressed for line in lines)
        if (is_spoken or keys) and not interrupts:
            await asyncio.sleep(agent.plays_until - time.monotonic())
        await asyncio.sleep(max(line.pause for line in lines))
        if interrupts and not (sounds and is_spoken):
            await agent.cut_off()
        self.transcript.add(
            "said", " ".join(line.words or f"({line.sound or f'keys {line.pressed}'})" for line in lines)
        )
        agent.begin_turn()
        if typed:
            item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": typed}]}
            await agent.add_item(item)
        if sounds:
            sound = self.condition.line(bytes(_BREATH_MS * audio.BYTES_PER_MS).join(sounds))
            await (self._speak(sound) if is_spoken else self._upload(sound))
        for key in keys:
            await agent.press(key)
        self._line_ended_at, agent.first_audio_at = time.monotonic(), None
        if sounds and is_spoken:
            await agent.until(lambda: agent.has_heard, _DETECTION_WAIT_S, "the server detected no speech")
        elif not keys:  # The server answers keys by itself.
            await agent.respond()

    def _is_audio(self, line: Line) -> bool:
        """A sound file whose words are not given has to be heard, even where all else is typed."""
        return line.type is line.keys is None and (self.condition.is_spoken or line.say is None)

    async def _sound_of(self, line: Line) -> bytes:
        if line.sound:
            return self.scenario.sounds[line.sound]
        assert self.voice is not None
        if not (sound := await self.voice.speak(str(line.say))):
            raise Broken(f"the caller's voice cannot say {line.words!r}")
        return sound

    async def _speak(self, sound: bytes) -> None:
        if self.condition.drops:
            self._background.spawn(self._drop_after(self.condition.format.samples_in(sound) / audio.SAMPLE_RATE / 2))
        await self._microphone.say(sound)

    async def _upload(self, pcm: bytes) -> None:
        for piece in audio.split(pcm, 1000):
            await self.connection.send({"type": "input_audio_buffer.append", "audio": base64.b64encode(piece).decode()})
        await self.connection.send({"type": "input_audio_buffer.commit"})

    async def _drop_after(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        self._drop("in the middle of the caller's line")

    def _drop(self, when: str) -> None:
        self.transcript.add("dropped", when)
        self.connection.drop()
