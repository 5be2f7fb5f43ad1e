"""Writes a job's response: generate, call the servers' tools, generate again, until the model has answered."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from msgspec import Struct, field, to_builtins

from stayline.domain.errors import Refusal
from stayline.domain.limits import DEFAULT_SERVER_CALLS, MAX_RESPONSE_ITEMS, MAX_RESPONSE_LOG_BYTES
from stayline.domain.served_tools import HELD_CALLS, OUTCOME_UNKNOWN, qualified
from stayline.domain.validation import Json, shorten
from stayline.responses_api.functions import Function, choose, no_such_choice
from stayline.responses_api.job_log import JobLog
from stayline.responses_api.messages import SIGNATURE, as_messages, text_of
from stayline.responses_api.offer import Tokens
from stayline.responses_api.preparation import PreparedRequest, approved_requests
from stayline.responses_api.request import JobRequest
from stayline_worker.engine import CutShort, EngineError, ToolCall
from stayline_worker.jobs import delegated
from stayline_worker.llm.images import with_images_unseen
from stayline_worker.plugins.optional import JobModel
from stayline_worker.text import Piece, Prompt
from stayline_worker.tools.call_items import call_fields, result_fields
from stayline_worker.tools.toolbox import SERVER_CALLS, Toolbox

# A reply that arrives all at once must not block the event loop, which also serves live calls.
_PIECES_PER_TICK = 32


class Progress(Struct):
    """What a successor needs besides the job's log. A round is one reply of the model's, with its tool calls."""

    rounds: int = 0
    # The first item of the present round.
    first_item: int = 0
    # The calls of the last round that are not done yet. Only the first can be under way.
    calls: list[ToolCall] = field(default_factory=list)
    # The ids of the `mcp_approval_request`s of the first of those calls, which the client has approved.
    approvals: list[str] = field(default_factory=list)
    earlier_usage: Tokens = field(default_factory=Tokens)
    round_usage: Tokens = field(default_factory=Tokens)

    @property
    def usage(self) -> Tokens:
        return self.earlier_usage + self.round_usage


@dataclass
class ToolLoop:
    """Between any two steps of the loop, `job_log` and `progress` are all that another worker needs to go on."""

    request: JobRequest
    prepared: PreparedRequest
    model: JobModel
    toolbox: Toolbox
    job_log: JobLog
    progress: Progress
    # Called when the model has taken the prompt, and after each change from then on.
    changed: Callable[[], None]
    # Returns once everything so far is in Redis.
    commit: Callable[[], Awaitable[object]]

    async def run(self) -> None:
        await self.toolbox.open(self.request.tools)
        self._functions = self.toolbox.functions | self.prepared.functions
        while not self.job_log.has_ended:
            await (self._run_tool_call() if self.progress.calls else self._generate())
            self.changed()

    def _end(self, status: str, reason: str | None = None) -> None:
        self.job_log.end(status, self.progress.usage, reason=reason)

    @property
    def _is_full(self) -> bool:
        return self.job_log.size > MAX_RESPONSE_LOG_BYTES or self.job_log.item_count > MAX_RESPONSE_ITEMS

    @property
    def _calls_left(self) -> int:
        limit = DEFAULT_SERVER_CALLS if self.request.max_tool_calls is None else self.request.max_tool_calls
        return limit - sum(item["type"] in SERVER_CALLS for item in self.job_log.output)

    # The model

    async def _generate(self) -> None:
        limit = self.request.max_output_tokens
        if self._is_full or (limit and self.progress.earlier_usage.output >= limit):
            self._end("incomplete", "max_output_tokens")
            return
        if self.job_log.is_open and self.job_log.output[-1]["type"] == "reasoning":
            self.job_log.close("incomplete")  # No model can continue its reasoning, so the round starts again.
            self.progress.earlier_usage, self.progress.round_usage = self.progress.usage, Tokens()
            self.progress.first_item = self.job_log.item_count
            return
        if not (self.progress.rounds or self.request.counts_only) and (due := approved_requests(self.prepared.context)):
            self._start()
            self._queue(
                [ToolCall(qualified(each["server_label"], each["name"]), each["arguments"]) for each in due], due
            )
            return
        prompt = self._prompt()
        if prompt.delegated_by and prompt.delegated_by.approved and not self.progress.rounds:
            self._start()
            self._queue([ToolCall(name, given, "", *rest) for name, given, *rest in prompt.delegated_by.approved])
            return
        if self.request.counts_only and not prompt.may_truncate and await self._count(prompt):
            return
        while True:
            try:
                await self._receive_reply(prompt)
                return
            except Refusal as refusal:
                too_long = refusal.problem.code == "context_length_exceeded" and prompt.may_truncate
                if not (too_long and (messages := _without_oldest(list(prompt.messages)))):
                    raise
                prompt = replace(prompt, messages=messages, may_truncate=_without_oldest(messages) is not None)

    async def _count(self, prompt: Prompt) -> bool:
        """End the job with its prompt's length as its usage, if the model can tell that without being run."""
        if tokens := await self.model.count_tokens(prompt):
            self._start()
            self.progress.round_usage = Tokens(tokens)
            self._end("completed")
        return bool(tokens)

    def _prompt(self) -> Prompt:
        request, progress, output = self.request, self.progress, self.job_log.output
        usable = [f for f in self._functions.values() if f.item_type not in SERVER_CALLS or self._calls_left > 0]
        # `tool_choice` forces a call only in the first round, or the model would never answer.
        later = request.tool_choice | {"mode": "auto"} if _is_allowed_tools(request.tool_choice) else "auto"
        offered, must_call = choose(usable, later if progress.rounds else request.tool_choice)
        if must_call and not offered:
            raise no_such_choice()
        earlier, present = output[: progress.first_item], output[progress.first_item :]
        prefill = [_as_message(self.prepared.prefill)] if self.prepared.prefill and progress.rounds else []
        earlier = [item for item in earlier if (item["type"], item["status"]) != ("reasoning", "incomplete")]
        messages = as_messages(request.instructions, [*self.prepared.context, *prefill, *earlier])
        offer = self.model.offer
        if request.delegated_by and not (
            "images" in offer.features or (offer.sees_in_calls and not request.json_format)
        ):
            messages = [with_images_unseen(message) for message in messages]
        return Prompt(
            self.job_log.response["id"],
            messages,
            tools=[function.definition for function in offered],
            must_call=must_call,
            parallel_calls=request.parallel_tool_calls,
            sampling=request.sampling,
            max_tokens=request.max_output_tokens and request.max_output_tokens - progress.earlier_usage.output,
            response_format=request.json_format,
            top_logprobs=request.top_logprobs if request.wants_logprobs else None,
            reasoning_effort=request.reasoning.effort,
            may_truncate=request.truncation == "auto" and _without_oldest(messages) is not None,
            delegated_by=request.delegated_by,
            prefill="" if progress.rounds else self.prepared.prefill,
            said="".join(text_of(item) for item in present if item["type"] == "message"),
            reasoned=any(item["type"] == "reasoning" for item in present),
            used=progress.round_usage,
        )

    async def _receive_reply(self, prompt: Prompt) -> None:
        calls: list[ToolCall] = []
        count = 0
        async with aclosing(self.model.complete(prompt)) as reply:
            async for piece in reply:
                self._start()
                size = len(piece.text) + len(piece.reasoning) if isinstance(piece, Piece) else 0
                if isinstance(piece, CutShort) or self._is_full or self.job_log.size + size > MAX_RESPONSE_LOG_BYTES:
                    self._end("incomplete", piece.reason if isinstance(piece, CutShort) else "max_output_tokens")
                    return
                if isinstance(piece, ToolCall):
                    calls.append(piece)
                else:
                    self._write(piece)
                if (count := count + 1) % _PIECES_PER_TICK == 0:
                    await asyncio.sleep(0)
        self._start()
        if self.request.counts_only:
            self._end("completed")
            return
        self._end_round(prompt, calls if prompt.parallel_calls else calls[:1])

    def _start(self) -> None:
        """Emit the first events. This waits for the model's first piece, so that a refusal can be an HTTP error."""
        if not self.job_log.has_started:
            self.job_log.start()
        if not self.job_log.item_count:
            for listing in self.toolbox.listings:
                self.job_log.open("mcp_list_tools", **listing)
                self.job_log.close()
        self.changed()

    def _write(self, piece: Piece) -> None:
        self.progress.round_usage = piece.usage
        if piece.reasoning:
            self.job_log.write("reasoning", piece.reasoning)
        if piece.text:
            self.job_log.write("message", piece.text, piece.logprobs)

    def _end_round(self, prompt: Prompt, calls: list[ToolCall]) -> None:
        offered = {tool["name"] for tool in prompt.tools}
        calls = [replace(call, name=self._resolve_name(call.name, offered)) for call in calls]
        if others := [shorten(call.name) for call in calls if call.name not in offered]:
            raise EngineError("invalid_tool_call", f"The model called '{others[0]}', which it was not offered.")
        if prompt.must_call and not calls:
            raise EngineError("invalid_tool_call", "The model called no tool, though 'tool_choice' says that it must.")
        if not calls:
            self._end("completed")
            return
        if held := delegated.held_back(prompt, calls, self._functions):
            self.job_log.end("completed", self.progress.usage, **{HELD_CALLS: to_builtins(held)})
            return
        self._queue(calls)

    def _queue(self, calls: list[ToolCall], approved: Sequence[Json] = ()) -> None:
        """End the round with these calls. If the client has approved them, `approved` has the request of each."""
        if absent := [call.name for call in calls if call.name not in self._functions]:
            raise EngineError("invalid_tool_call", f"The tool '{shorten(absent[0])}' is no longer offered.")
        is_message = self.job_log.is_open and self.job_log.output[-1]["type"] == "message"
        self.job_log.close(**{"phase": "commentary"} if is_message else {})
        served = [call for call in calls if approved or _runs_unasked(self._functions[call.name])]
        progress = self.progress
        progress.approvals = [request["id"] for request in approved][: self._calls_left]
        progress.calls = served[: self._calls_left] + [call for call in calls if call not in served]
        progress.rounds, progress.earlier_usage, progress.round_usage = progress.rounds + 1, progress.usage, Tokens()

    def _resolve_name(self, name: str, offered: set[str]) -> str:
        """A model trained on the harmony format (gpt-oss) may call a server's tool `label.name` or `mcp.name`."""
        on_servers = ((known, f) for known, f in self._functions.items() if f.item_type in SERVER_CALLS)
        matches = [known for known, f in on_servers if name in (f"{f.namespace}.{f.name}", f"mcp.{f.name}")]
        return matches[0] if name not in offered and len(matches) == 1 else name

    # The tools

    async def _run_tool_call(self) -> None:
        calls, job_log = self.progress.calls, self.job_log
        if absent := [call.name for call in calls if call.name not in self._functions]:
            raise EngineError("tool_server_unavailable", f"The tool '{shorten(absent[0])}' is no longer on its server.")
        if self._is_full:
            self._end("incomplete", "max_output_tokens")
            return
        function = self._functions[calls[0].name]
        if not (self.progress.approvals or _runs_unasked(function)):
            # Calls for the client go out together with the ending, so that a cancelled response has asked for none.
            for call in calls:
                self._announce(self._functions[call.name], call)
            self._end("completed")
            return
        if job_log.is_open and not function.repeatable:
            result, failed = OUTCOME_UNKNOWN, True
        else:
            if not job_log.is_open:
                self._announce(function, calls[0])
            await self.commit()
            tool, key = (function.namespace or "", function.name), job_log.output[-1]["id"]
            call_id = origin.conversation_id.partition(":")[0] if (origin := self.request.delegated_by) else ""
            result, failed, _ = await self.toolbox.run(*tool, calls[0].arguments, call_id, key)
        job_log.close("failed" if failed else "completed", **result_fields(function.item_type, result, failed=failed))
        del calls[0], self.progress.approvals[:1]
        self.progress.first_item = job_log.item_count
        await self.commit()

    def _announce(self, function: Function, call: ToolCall) -> None:
        signed = {SIGNATURE: call.signature} if call.signature else {}
        if function.needs_approval and not self.progress.approvals:
            asked = {"server_label": function.namespace, "name": function.name, "arguments": call.arguments}
            self.job_log.open("mcp_approval_request", **asked, **signed)
            return
        fields = call_fields(function, call.arguments, self.job_log.next_id(function.item_type))
        if self.progress.approvals:
            fields["approval_request_id"] = self.progress.approvals[0]
        self.job_log.open(function.item_type, **fields, **signed)


def _runs_unasked(function: Function) -> bool:
    return function.item_type in SERVER_CALLS and not function.needs_approval


def _is_allowed_tools(choice: str | Json) -> bool:
    return isinstance(choice, dict) and choice["type"] == "allowed_tools"


def _as_message(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": [{"text": text}]}


def _without_oldest(messages: list[Json]) -> list[Json] | None:
    """Drop the oldest quarter of the turns, or return None if only one is left. System messages stay."""
    starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if len(starts) < 2:
        return None
    cut = starts[max(len(starts) // 4, 1)]
    return [message for index, message in enumerate(messages) if index >= cut or message["role"] == "system"]
