"""Makes the recognizer, the chat model and the voice that the flags choose, each with its fallback if it has one.

A flag such as `--asr-model NAME:rest` chooses the installed plugin NAME: one of ours, or else LiveKit's for a hosted
provider. Without one, a URL chooses that server, and otherwise the model is local. LiveKit's libraries, and a local
model's, are imported only when they are chosen.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar, cast

from stayline.domain.validation import did_you_mean
from stayline_worker.engine import EngineError, EngineOptions, StartupError
from stayline_worker.inference import hosted
from stayline_worker.inference.provider import Provider
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.inference.server_errors import is_requests_fault
from stayline_worker.llm import LLM
from stayline_worker.llm.image_routing import ImageRouter
from stayline_worker.llm.remote.model import RemoteChat
from stayline_worker.stt import STT, Hypothesis, STTRequest
from stayline_worker.stt.remote import RemoteSTT
from stayline_worker.stt.streaming.realtime import RealtimeSTT
from stayline_worker.stt.streaming.requests import in_time
from stayline_worker.tts import TTS
from stayline_worker.tts.remote import RemoteTTS

log = logging.getLogger(__name__)

P = TypeVar("P", bound=Provider[Any, Any])

# How long a caller waits for the first provider before the second is asked, and how long the first is then passed over.
FIRST_WAIT_S, _REST_S = 5.0, 30.0
# The names before a colon that are no plugin's, as in `kokoro:af_heart`.
_LOCAL_FAMILIES = ("kokoro",)


@dataclass(frozen=True)
class Seam(Generic[P]):
    # The entry point group of its plugins.
    group: str
    # The field of `EngineOptions` that can name a plugin. The seam's other fields begin with the same word.
    choice: str
    base: type
    remote: Callable[[EngineOptions, str, bool], P]
    local: str
    # How long a request waits for its first result before the fallback is asked. None if no caller is waiting.
    first_wait_s: Callable[[Any], float | None]
    # The adapter for LiveKit's plugins, if the seam has one.
    hosted: str | None = None

    @property
    def _prefix(self) -> str:
        return self.choice.partition("_")[0]

    def load(self, options: EngineOptions, scheduler: Scheduler | None = None) -> P:
        """`scheduler` is where a local model takes its steps."""
        prefix, spare = self._prefix, self._fallback_options(options)
        first = self._served(options, f"--{prefix}-url", retries=spare is None)
        second = spare and self._served(spare, f"--{prefix}-fallback-url", retries=True)
        if spare and not (first and second):
            needed = f"--{prefix}-url" if second else f"--{prefix}-fallback-url"
            raise StartupError(f"A fallback needs {needed}, or a plugin in its place.")
        if first and second:
            return cast(P, WithFallback(first, second, self))
        name, plugins = self._name_in(options), entry_points(group=self.group).names
        if not first and "/" not in name and not Path(name).exists() and (hint := did_you_mean(name, plugins, 0.8)):
            raise StartupError(f"No installed plugin of {self.group} is named {name!r}.{hint}")
        return first or cast(P, resolve_name(self.local)(options, scheduler))

    def is_metered(self, provider: P, options: EngineOptions) -> bool:
        """Whether the provider's requests are taken to cost money."""
        return provider.is_metered and self._prefix not in options.free_servers

    def plugin_in(self, options: EngineOptions) -> str | None:
        """The name of the installed plugin that the options choose, ours or LiveKit's."""
        name = self._name_in(options)
        is_hosted = self.hosted and name not in _LOCAL_FAMILIES and hosted.is_installed(name)
        return name if self._entry_point(name) or is_hosted else None

    def _name_in(self, options: EngineOptions) -> str:
        return str(vars(options)[self.choice] or "").partition(":")[0]

    def _entry_point(self, name: str) -> EntryPoint | None:
        return next(iter(entry_points(group=self.group, name=name)), None)

    def _served(self, options: EngineOptions, flag: str, *, retries: bool) -> P | None:
        """The plugin or the server that the options name, if any."""
        if (name := self.plugin_in(options)) is None:
            self._refuse_if_meant_as_hosted(options, flag)
            return self.remote(options, flag, retries) if vars(options)[f"{self._prefix}_url"] else None
        chosen = vars(options)[self.choice]
        rest: dict[str, Any] = {self.choice: chosen.partition(":")[2] or None}
        try:
            if plugin := self._entry_point(name):
                provider: P = plugin.load()(replace(options, **rest))
            else:
                provider = resolve_name(str(self.hosted))(replace(options, **rest), name, flag[: -len("-url")], retries)
            if not isinstance(provider, self.base):
                raise TypeError(f"it is no {self.base.__name__}")
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise StartupError(f"Cannot load {name!r} of {self.group}: {error}.") from None
        provider.name = provider.name or chosen
        return provider

    def _refuse_if_meant_as_hosted(self, options: EngineOptions, flag: str) -> None:
        """At a URL, `NAME:rest` may be that server's name for a model."""
        name, flags = self._name_in(options), vars(options)
        is_local = not flags[f"{self._prefix}_url"] and not Path(name).exists()
        has_form = (
            ":" in (flags[self.choice] or "") and hosted.PLUGIN_NAME.fullmatch(name) and name not in _LOCAL_FAMILIES
        )
        if self.hosted and (name in hosted.IN_EXTRA or (has_form and is_local)):
            hint = did_you_mean(name, {*hosted.IN_EXTRA, *entry_points(group=self.group).names} - {name}, 0.8)
            raise StartupError(f"No installed plugin of {self.group} is named {name!r}.{hint or hosted.advice(name)}")
        if flags.get(f"{self._prefix}_options"):
            raise StartupError(f"{flag[: -len('url')]}options is only for a hosted provider, and none is chosen.")

    def _fallback_options(self, options: EngineOptions) -> EngineOptions | None:
        """The options with the fallback's flags in the place of the first provider's. None if it has no such flag."""
        mark = f"{self._prefix}_fallback_"
        own = {name.replace("_fallback", ""): value for name, value in vars(options).items() if name.startswith(mark)}
        if not any(own.values()):
            return None
        if "tts_voice" in own and not self.plugin_in(options):
            own["tts_voice"] = own["tts_voice"] or options.tts_voice
        # What the operator has said of the first server's model does not hold for the second's.
        return replace(options, llm_context=None, llm_features=None, llm_thinking="auto", **own)


def _recognizer_at_url(options: EngineOptions, flag: str, retries: bool) -> STT:
    is_socket = (options.asr_url or "").strip().lower().startswith(("ws://", "wss://"))
    return RealtimeSTT(options, flag) if is_socket else RemoteSTT(options, flag, retries)


STT_SEAM = Seam[STT](
    "stayline.stt",
    "asr_model",
    STT,
    _recognizer_at_url,
    "stayline_worker.stt.local:local_recognizer",
    lambda request: None if request.slack_ms is None else FIRST_WAIT_S + request.audio.duration_s / 3,
    "stayline_worker.stt.hosted:HostedSTT",
)
LLM_SEAM = Seam[LLM](
    "stayline.llm",
    "llm_model",
    LLM,
    RemoteChat,
    "stayline_worker.llm.local.model:LocalChat",
    lambda request: FIRST_WAIT_S if request.is_urgent else None,
)
TTS_SEAM = Seam[TTS](
    "stayline.tts",
    "tts_voice",
    TTS,
    RemoteTTS,
    "stayline_worker.tts.local.model:LocalTTS",
    lambda request: None if request.slack_ms is None else FIRST_WAIT_S,
    "stayline_worker.tts.hosted:HostedTTS",
)


def image_router(options: EngineOptions, chat: LLM, scheduler: Scheduler) -> ImageRouter:
    """With the local model of `--vision-model`, if there is one, beside a chat model of any kind."""
    if not options.vision_model:
        return ImageRouter(chat)
    return ImageRouter(chat, resolve_name("stayline_worker.llm.local.model:LocalVision")(options, scheduler))


class WithFallback(Generic[P]):
    """Two providers of any seam as one: the second answers while the first fails. All else is the first's."""

    def __init__(self, first: P, second: P, seam: Seam[P]) -> None:
        self._first, self._second, self._seam = first, second, seam
        self._rests_until = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._first, name)

    @property
    def is_metered(self) -> bool:
        return self._first.is_metered or self._second.is_metered

    def download(self) -> None:
        self._first.download()
        self._second.download()

    async def start(self) -> None:
        await self._first.start()
        await self._second.start()

    async def stream(self, request: object) -> AsyncGenerator[object, None]:
        """An answer that has begun stays with its provider, unless it is that of a recognizer that streams."""
        if isinstance(request, STTRequest) and not request.audio.has_ended:
            async with aclosing(self._listen(request)) as hypotheses:
                async for heard in hypotheses:
                    yield heard
            return
        result, rest = await self._begin(request)
        async with aclosing(rest):
            while result is not None:
                yield result
                result = await anext(rest, None)

    async def _begin(self, request: object) -> tuple[object, AsyncGenerator[object, None]]:
        async def ask(provider: P) -> tuple[object, AsyncGenerator[object, None]]:
            results = provider.stream(request)
            return await anext(results, None), results

        if time.monotonic() < self._rests_until:
            try:
                return await ask(self._second)
            except EngineError:
                self._rests_until = 0.0  # The first may be back, and is now the only hope.
                return await ask(self._first)
        try:
            async with asyncio.timeout(self._seam.first_wait_s(request)):
                return await ask(self._first)
        except (EngineError, TimeoutError) as error:
            self._note_failure(error)
        return await ask(self._second)

    async def _listen(self, request: STTRequest) -> AsyncGenerator[Hypothesis, None]:
        """For a turn that is still being spoken. Whenever the first fails, the second gets the turn from its start."""
        if time.monotonic() >= self._rests_until:
            try:
                async with aclosing(in_time(cast(STT, self._first), request, FIRST_WAIT_S)) as hypotheses:
                    async for heard in hypotheses:
                        yield heard
                return
            except EngineError as error:
                self._note_failure(error)
            yield Hypothesis("")
        try:
            async with aclosing(self._second.stream(request)) as hypotheses:
                async for heard in hypotheses:
                    yield heard
        except EngineError:
            self._rests_until = 0.0  # The first may be back for the next try.
            raise

    def _note_failure(self, error: EngineError | TimeoutError) -> None:
        # A client must not be able to move every other call to the fallback by a request that is refused.
        if not is_requests_fault(error):
            self._rests_until = time.monotonic() + _REST_S
        cause = error.problem.code if isinstance(error, EngineError) else "backend_timeout"
        log.warning("Turning to the fallback of %s, since the first failed with %s", self._seam.group, cause)
