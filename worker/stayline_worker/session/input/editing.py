"""What a client can do to the items of its conversation."""

from msgspec.structs import replace

from stayline.audio import SAMPLE_BYTES, formats
from stayline.domain import commands, events
from stayline.domain.errors import Refusal
from stayline.domain.items import FunctionCall, FunctionOutput, Image, Item, McpApproval, MessageItem
from stayline.domain.limits import MAX_FRAME_JPEG_BYTES, MAX_TURN_MS
from stayline_worker.session.input import sight
from stayline_worker.session.input.tool_outputs import deadlines
from stayline_worker.session.input.turns import MAX_TURN_SAMPLES, Turns
from stayline_worker.session.output import fillers, heard, utterances
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import runs
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.image_run import ImageRun, lone_image


class Editing:
    def __init__(self, data: SessionData, turns: Turns, responses: Responses) -> None:
        self._data = data
        self._turns = turns
        self._responses = responses
        self._conversation = data.conversation

    def create(self, command: commands.CreateItem) -> None:
        data, item = self._data, command.item
        if isinstance(item, FunctionOutput) and self._is_repeat(item):
            return
        if isinstance(item, McpApproval) and runs.is_repeat(data, item):
            return
        self._check_id(item.id)
        if data.config.input_format().samples_in(command.audio) > MAX_TURN_SAMPLES:
            raise Refusal("invalid_value", f"An item holds at most {MAX_TURN_MS // 1000} s of audio.", "item.content")
        match command.previous_item_id:
            case None:
                previous_id = self._conversation.last_id
            case "root":
                previous_id = None
            case named:
                previous_id = self._conversation.get(named, "previous_item_id").id
        item = replace(sight.take_in(data, item, "item.content"), id=item.id or data.new_id("item"))
        if (image := lone_image(item)) and self._take_as_frame(item.id, image):
            return
        if isinstance(item, MessageItem):
            sight.note_uploads(data, item.images)
        if isinstance(item, FunctionCall) and not item.call_id:
            item = replace(item, call_id=data.new_id("call"))
        if isinstance(item, FunctionOutput):
            deadlines.check_in_time(data, item)
        if isinstance(item, FunctionOutput) and data.config.agent:
            runs.receive_function_output(data, item)
        if isinstance(item, MessageItem) and item.role == "user" and previous_id == self._conversation.last_id:
            item = call_language.note_turn(data, item)
            if not (command.sideband or item.images):
                item = sight.with_view(data, item, data.input_buffer.end)
        self._conversation.insert(item, previous_id)
        data.emit(events.ItemAdded(item, previous_id))
        if isinstance(item, MessageItem) and command.audio:
            self._turns.hold_upload(item, command.audio)
        elif isinstance(item, FunctionOutput) and self._conversation.last_id == item.id:
            self._responses.receive_tool_output()
        elif isinstance(item, McpApproval):
            runs.receive_approval(data, item)
            utterances.fill_wait(data, fillers.holding_phrase(data))

    def _take_as_frame(self, item_id: str, image: Image) -> bool:
        """A camera's frame becomes the view, and its message is acknowledged and deleted at once."""
        data, earlier = self._data, self._data.documents.image_run
        data.documents.image_run = earlier.after(item_id, image, data.now_ms)
        if not data.documents.image_run.is_video:
            return False
        for earlier_id in (each for each in earlier.item_ids if each in self._conversation):
            self.delete(earlier_id, by_client=False)
        frame = replace(image, is_frame=True)
        sight.receive_frame(data, commands.ShowFrame(data.images.filled(frame)))
        item = MessageItem(item_id, "user", (frame,))
        data.emit_unrecorded(events.ItemAdded(item, self._conversation.last_id), events.ItemDeleted(item, False))
        return True

    def before_response(self) -> None:
        """A client that asks for a response just after an image asks about that image, so it is no mere frame."""
        data, run = self._data, self._data.documents.image_run
        last = next(reversed(self._conversation), None)
        if last and last.id in run.item_ids:
            data.documents.image_run = ImageRun()
        elif run.is_video and (last is None or (isinstance(last, MessageItem) and last.role != "user")):
            for frame in sight.view_for(data, data.input_buffer.end):
                item = MessageItem(data.new_id("item"), "user", (replace(frame, is_frame=False),))
                sight.note_uploads(data, item.images)
                self._conversation.insert(item, previous_id := self._conversation.last_id)
                data.emit(events.ItemAdded(item, previous_id))

    def _check_id(self, item_id: str) -> None:
        speech = self._data.state.open_turn.speech
        promised = [response.item_id for response in self._data.state.responses] + ([speech.item_id] if speech else [])
        if item_id in self._conversation or item_id in promised:
            raise Refusal("item_id_in_use", f"There is already an item '{item_id}'.", "item.id")

    def _is_repeat(self, output: FunctionOutput) -> bool:
        """A client that has resumed cannot know what arrived, so the same output for the same call is no mistake."""
        for item in reversed(self._conversation):
            if isinstance(item, FunctionOutput) and (item.call_id, item.output) == (output.call_id, output.output):
                return True
            if isinstance(item, FunctionCall) and item.call_id == output.call_id:
                return False
        raise Refusal("invalid_tool_call_id", f"The conversation has no call '{output.call_id}'.", "item.call_id")

    def retained_at(self, item_id: str) -> int | None:
        """Where in the recording the host should read an item's audio from, if it is all still there."""
        item = self._conversation.find(item_id)
        position = item.audio.retained_at if isinstance(item, MessageItem) and item.audio else None
        return position if position is not None and position >= self._data.retention_floor else None

    def retrieve(self, command: commands.RetrieveItem) -> None:
        # Pipecat treats any other error code here as fatal to the call.
        item = self._conversation.get(command.item_id, code="item_retrieve_invalid_item_id")
        audio, item = self._audio_of(item, command), self._with_images(item, command)
        self._data.emit(events.ItemRetrieved(item, audio, to=command.sideband or events.CALLER))

    def _with_images(self, item: Item, command: commands.RetrieveItem) -> Item:
        if not isinstance(item, MessageItem):
            return item
        content = (self._data.images.filled(part) if isinstance(part, Image) else part for part in item.content)
        filled = replace(item, content=tuple(content))
        is_on_data_channel = self._data.state.playout and not command.sideband
        is_too_large = sum(len(image.data) for image in filled.images) > MAX_FRAME_JPEG_BYTES
        return item if is_on_data_channel and is_too_large else filled

    def _audio_of(self, item: Item, command: commands.RetrieveItem) -> bytes:
        position, config = self.retained_at(item.id), self._data.config
        if position is None or not isinstance(item, MessageItem) or item.audio is None:
            return b""
        if self._data.state.playout and not command.sideband:
            return b""  # A few seconds of it are more than a data channel's message can hold.
        fresh = (piece.pcm for piece in self._data.retained if piece.item_id == item.id and piece.position >= position)
        pcm = command.speech + b"".join(fresh)
        if item.audio.heard_samples is not None:
            pcm = pcm[: item.audio.heard_samples * SAMPLE_BYTES]
        target = config.output_format if item.role == "assistant" else config.input_format()
        return pcm if command.sideband else formats.convert(pcm, formats.NATIVE, target)

    def delete(self, item_id: str, *, by_client: bool = True) -> None:
        state = self._data.state
        item = self._conversation.get(item_id)
        if state.response and state.response.item_id == item_id:
            raise Refusal("item_in_progress", "Cancel the response before deleting its item.", "item_id")
        self._responses.forget_item(item_id)
        self._conversation.remove(item_id)
        self._data.held_turns.drop(item_id)
        if by_client and state.recording:
            self._data.images.erase_from_record(item, self._conversation)
        self._data.emit(events.ItemDeleted(item, by_client))

    def make_room(self) -> None:
        """Delete the oldest items until the conversation is within its limits."""
        while self._conversation.overfull:
            response = self._data.state.response
            oldest = next(item for item in self._conversation if not response or item.id != response.item_id)
            self.delete(oldest.id, by_client=False)

    def truncate(self, item_id: str, audio_end_ms: int) -> None:
        self._conversation.get(item_id)
        if not heard.speech_of(self._data, item_id):
            raise Refusal("invalid_value", "Only an assistant's audio can be truncated.", "item_id")
        self._cut(item_id, audio_end_ms)
        self._data.emit(events.ItemTruncated(item_id, heard.progress(self._data, item_id)))

    def _cut(self, item_id: str, audio_end_ms: int) -> None:
        data = self._data
        if found := heard.speech_of(data, item_id):
            heard.truncate(data, found[0], audio_end_ms)
        if heard.speaking(data) == item_id:
            self._responses.interrupt("client_cancelled")

    def acknowledge(self, ack: commands.AckPlayback) -> None:
        """An acknowledgement is never an error, however late it is, and even for a response that said nothing."""
        data, item_id = self._data, ack.item_id
        if found := heard.speech_of(data, item_id):
            item_id = found[0].id
            if ack.truncate:
                self._cut(item_id, ack.committed_ms)
            else:
                heard.acknowledge(data, *found, played_ms=ack.played_ms, committed_ms=ack.committed_ms)
        progress = heard.progress(data, item_id or "")
        data.emit(events.PlaybackAcknowledged(item_id, progress, ack.truncate, heard.in_history(data, item_id)))
