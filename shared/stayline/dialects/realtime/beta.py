"""Where the beta dialect of OpenAI Realtime differs from GA."""

from msgspec.structs import replace

from stayline.dialects.realtime import encode
from stayline.dialects.realtime.agent import describe_agent
from stayline.dialects.realtime.settings import BETA_FORMATS
from stayline.domain import events
from stayline.domain.config import Config, NamedTool
from stayline.domain.items import Item, MessageItem
from stayline.domain.validation import Json


class BetaEncoder(encode.RealtimeEncoder):
    _OUTPUT = ""

    def encode(self, event: events.Event) -> list[Json]:
        if isinstance(event, events.IdleTimedOut):
            return []
        if isinstance(event, events.SessionUpdated) and event.config.kind == "transcription":
            return [{"type": "transcription_session.updated", "session": self.session(event.config, event.epoch)}]
        return super().encode(event)

    def session(self, config: Config, epoch: int, status: events.TurnStatus | None = None) -> Json:
        base = {
            "id": self._session_id,
            "model": config.model,
            "input_audio_format": BETA_FORMATS[config.input_encoding],
            "input_audio_transcription": encode.describe_transcription(config),
            "input_audio_noise_reduction": encode.describe_noise_reduction(config),
            "turn_detection": encode.describe_detection(config),
        }
        if config.kind == "transcription":
            # The SDK's type requires a secret, though only a session made over HTTP has one.
            secret = {"value": "", "expires_at": 0}
            return base | {"object": "realtime.transcription_session", "modalities": ["text"], "client_secret": secret}
        choice = config.tool_choice
        return base | {
            "object": "realtime.session",
            "instructions": config.instructions,
            "speed": config.speed,
            "max_response_output_tokens": config.max_output_tokens or "inf",
            "tools": encode.describe_tools(config),
            "tool_choice": (choice.name or choice.as_json()) if isinstance(choice, NamedTool) else choice,
            **self._response_settings(config),
            **describe_agent(config),
        }

    def _response_settings(self, config: Config) -> Json:
        return {
            "modalities": encode.describe_modalities(config),
            "voice": config.voice,
            "output_audio_format": BETA_FORMATS[config.output_encoding],
            "temperature": config.temperature or 0.0,
        }

    def _item(self, item: Item, audio: bytes = b"") -> Json:
        """The SDK has no type for an image in this dialect, so the model sees it and the client does not."""
        return super()._item(replace(item, content=tuple(item.words)) if isinstance(item, MessageItem) else item, audio)

    def _item_added(self, item: Json, previous_id: str | None) -> list[Json]:
        return [{"type": "conversation.item.created", "previous_item_id": previous_id, "item": item}]

    def _item_done(self, item: Json, previous_id: str | None) -> list[Json]:
        return []
