"""Replies from local chat models: one for talk and, if that one cannot call tools, another for those."""

import logging
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from pathlib import Path

from stayline_worker.engine import Config, CutShort, EngineOptions, Message, Phrase, Refusal, Request, ToolCall
from stayline_worker.models.chat.local import tool_calls
from stayline_worker.models.chat.local.completion import LocalText
from stayline_worker.models.chat.local.end_of_turn import Finality
from stayline_worker.models.chat.local.generation import ChatModel, Draft
from stayline_worker.models.runtime import files, torch_runtime
from stayline_worker.models.runtime.scheduler import Lane

log = logging.getLogger(__name__)

# More than any reply has, so reading ahead comes last.
_READING_SLACK_MS = 5000
# After a token there is the rest of its phrase to write, and then to speak.
_PHRASE_MS = 1000


class LocalChat:
    def __init__(self, options: EngineOptions, lane: Lane) -> None:
        self._options = options
        self._lane = lane
        self.model = options.llm_model or files.DEFAULT_LLM

    async def start(self) -> None:
        torch_runtime.prepare()
        log.info("Loading %s on %s", self.model, torch_runtime.device())
        llm, tool_llm = files.chat_models(self._options)
        with files.explained(f"load the model {self.model!r}"):
            self._chat = self._tool_chat = self._warm(llm)
            self._finality = Finality(self._chat)
        if tool_llm:
            with files.explained("load the model for tools"):
                self._tool_chat = self._warm(tool_llm)
                if not self._tool_chat.prompter.knows_tools:
                    raise ValueError(f"its chat template has no {tool_calls.OPEN} tags")

    def _warm(self, folder: Path) -> ChatModel:
        """A first step is slow, and a model that cannot run should fail here."""
        chat = self._lane.load(partial(ChatModel, folder, self._options.precision))
        Draft(chat, Request(Config(""), [Message("user", "Hello.")])).step()
        return chat

    def text_model(self) -> LocalText:
        return LocalText(self._chat, self._tool_chat, self._lane)

    async def finality(self, transcript: str) -> float:
        return await self._lane.run(partial(self._finality.of, transcript))

    async def read_ahead(self, request: Request) -> None:
        request = replace(request, messages=[*request.messages, Message("user", "...")])
        run = partial(self._lane.run, slack_ms=_READING_SLACK_MS)
        draft = await run(partial(Draft, self._model_for(request), request))
        while not draft.has_read_prompt:
            await run(draft.read)

    async def write(self, request: Request) -> AsyncGenerator[Phrase | ToolCall | CutShort, None]:
        """Yield the reply's text a token at a time, and then its calls."""
        chat = self._model_for(request)
        draft = await self._lane.run(partial(Draft, chat, request), slack_ms=_slack_ms(request))
        yield Phrase(usage=draft.usage)
        reader = tool_calls.CallReader(request.config)
        while not (draft.complete or draft.out_of_tokens or reader.has_enough):
            if draft.has_read_prompt:
                added = await self._lane.run_batched(chat.write_each, draft, slack_ms=_slack_ms(request))
            else:
                added = await self._lane.run(draft.step, slack_ms=_slack_ms(request))
            yield Phrase(reader.feed(added), usage=draft.usage)
        yield Phrase(reader.flush(), usage=draft.usage)
        complete = draft.complete or reader.has_enough
        for call in reader.calls(complete=complete):
            yield call
        if not complete:
            yield CutShort("max_output_tokens")

    def _model_for(self, request: Request) -> ChatModel:
        if not tool_calls.offered(request.config):
            # The model that made a call is also the one that knows what to make of its output.
            return self._tool_chat if request.messages and request.messages[-1].role == "tool" else self._chat
        if not self._tool_chat.prompter.knows_tools:
            raise Refusal("unsupported_parameter", "This server's chat model cannot call tools.", "tools")
        return self._tool_chat


def _slack_ms(request: Request) -> float:
    return max((slack_ms := request.slack_ms()) - _PHRASE_MS, min(slack_ms, 0))
