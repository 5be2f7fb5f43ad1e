"""What the caller of a locked session may set, and what is kept from it."""

from msgspec import UNSET
from msgspec.structs import replace

from stayline.domain.agents import Language
from stayline.domain.config import Config, ConfigPatch, Transcription
from stayline.domain.items import Item, MessageItem

# The settings that are always the caller's own, since only it knows what it sends and can play.
_FORMATS = ("input_encoding", "input_rate", "output_encoding", "output_rate")
_PRIVATE = (
    *("instructions", "tools", "mcp_servers", "tool_choice", "parallel_tool_calls", "check_arguments"),
    *("extra_body", "echoed", "clock", "holding_phrase", "apology", "delegation", "greeting", "agent", "state"),
)


def only_formats(patch: ConfigPatch, base: ConfigPatch | None = None) -> ConfigPatch:
    """The audio formats and the gain that `patch` sets, on top of `base`."""
    given = {name: value for name in (*_FORMATS, "gain_db") if (value := getattr(patch, name)) is not UNSET}
    return replace(base or ConfigPatch(), **given)


def without_formats(patch: ConfigPatch) -> ConfigPatch:
    return replace(patch, **dict.fromkeys(_FORMATS, UNSET))


def masked(config: Config) -> Config:
    """The settings as the caller is shown them."""
    if not config.locked:
        return config
    blank, asked = Config(""), config.transcription
    transcription = asked and Transcription(asked.model, asked.language, delay=asked.delay, languages=asked.languages)
    languages = tuple(Language(each.code) for each in config.languages)
    return replace(
        config, transcription=transcription, languages=languages, **{name: getattr(blank, name) for name in _PRIVATE}
    )


def is_private(item: Item) -> bool:
    """All is private but what the caller and the assistant say to each other."""
    return not isinstance(item, MessageItem) or item.role == "system"
