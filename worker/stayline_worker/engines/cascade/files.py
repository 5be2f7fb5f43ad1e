"""Finds each model's files: in a folder that the operator names, or on the Hugging Face Hub."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

from stayline.errors import StartupError
from stayline_worker.engine import EngineOptions
from stayline_worker.engines.cascade import tool_calls

_VOICES = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<speaker>\w+)-(?P<quality>\w+)")
# Repositories often hold the same weights in several formats.
_WANTED = ["*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors"]


@dataclass(frozen=True)
class ModelFiles:
    asr: Path
    llm: Path
    # None if there is none, or if the chat model can call tools itself.
    tool_llm: Path | None
    # The voices by each name that a client may use, the default first. A voice's settings lie beside its model, with
    # ".json" added to the name.
    voices: dict[str, Path]


def fetch(options: EngineOptions) -> ModelFiles:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It warns at each retry; `explained` says it once.
    asr, llm = _checkpoint(options.asr_model), _checkpoint(options.llm_model)
    needs_help = options.tool_model not in ("", "none") and not _knows_tools(llm)
    return ModelFiles(asr, llm, _checkpoint(options.tool_model) if needs_help else None, _voices(options.tts_voice))


def _knows_tools(folder: Path) -> bool:
    templates = (folder / "chat_template.jinja", folder / "tokenizer_config.json")
    return any(tool_calls.OPEN.encode() in file.read_bytes() for file in templates if file.is_file())


def _voices(listed: str) -> dict[str, Path]:
    """Each entry is a voice, or NAME=VOICE. A Piper voice also answers to its speaker's name."""
    voices: dict[str, Path] = {}
    for entry in listed.split(","):
        alias, _, name = entry.strip().rpartition("=")
        path = _voice(name)
        parts = _VOICE_NAME.fullmatch(path.stem)
        voices |= dict.fromkeys(
            (key.lower() for key in (alias, path.stem, parts["speaker"] if parts else "") if key), path
        )
    return voices


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Model libraries fail in many ways and at length. The operator needs what failed, and one line on why."""
    try:
        yield
    except Exception as error:
        cause = str(error).strip().split("\n")[0].split(". ")[0].rstrip(".") or type(error).__name__
        raise StartupError(f"Cannot {doing}: {cause}.") from None


def _cached_first(download: Callable[..., object]) -> Path:
    """A restarted worker has calls waiting for it, and must not wait for the Hub to say that nothing is new."""
    try:
        return Path(str(download(local_files_only=True)))
    except LocalEntryNotFoundError:
        return Path(str(download()))


def _checkpoint(name: str) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    with explained(f"fetch the model {name!r}"):
        return _cached_first(partial(snapshot_download, name, allow_patterns=_WANTED, ignore_patterns=["*/*"]))


def _voice(name: str) -> Path:
    if (file := Path(name).expanduser()).is_file():
        return file
    if not (parts := _VOICE_NAME.fullmatch(name)):
        raise StartupError(f"The voice {name!r} is neither a file nor a Piper name such as en_US-john-medium.")
    path = "{language}/{locale}/{speaker}/{quality}/".format_map(parts.groupdict()) + name
    with explained(f"fetch the voice {name!r}"):
        _cached_first(partial(hf_hub_download, _VOICES, f"{path}.onnx.json"))
        return _cached_first(partial(hf_hub_download, _VOICES, f"{path}.onnx"))
