"""Finds the voices that `--tts-voice` lists, and fetches their files.

An entry is `[ALIAS=]SOURCE[:SPEAKER][@LANGUAGE]`. Its source is a name of Piper's or Kokoro's, a file of either, or a
folder or a Hub repository, whose files show what kind of model it holds.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from stayline_worker.inference import files
from stayline_worker.inference.naming import named_entries
from stayline_worker.tts.local import espeak, kokoro
from stayline_worker.tts.local.piper import PIPER_NAME, PiperSpeaker, piper_settings, voice_file
from stayline_worker.tts.local.speaker import Speaker

DEFAULT_VOICES = "en_US-ljspeech-medium,en_US-john-medium"
_ENTRY = re.compile(r"(?P<source>.+?)(?::(?P<speaker>[^:@]+))?(?:@(?P<language>[A-Za-z]{2,3}(?:[-_]\w+)?))?", re.S)
OTHER_VOICES = (
    "In its place, --tts-voice takes a Piper voice such as en_US-john-medium, a Kokoro voice such as af_heart, "
    "or a folder or Hub repository for sherpa-onnx. Any other model can be served behind --tts-url."
)
# What a voice's repository may hold that is needed. Its other files can be gigabytes of PyTorch weights.
_REPOSITORY_FILES = ["*.onnx", "*.json", "*.txt", "voice*.bin", "unicode*.bin", "*.fst", "*.wav", "espeak-ng-data/*"]


class ListedVoice(NamedTuple):
    # What clients may call it. It is listed by the last.
    names: tuple[str, ...]
    # The model's file or folder.
    model: Path
    # Loads it, given the index of its GPU.
    load: Callable[[int | None], Speaker]
    takes_gpu: bool = True


class VoiceCatalog:
    """Voices of one Kokoro or sherpa-onnx model share it."""

    def __init__(self, listed: str | None) -> None:
        self._kokoro_model = cache(kokoro.KokoroModel)
        self._sherpa_models: dict[Path, Callable[[], Any]] = {}
        entries = named_entries(listed) or named_entries(DEFAULT_VOICES)
        self.voices: list[ListedVoice] = []
        for entry in dict.fromkeys(entry for _, entry in entries):
            with files.explained(f"use the voice {entry!r}", OTHER_VOICES):
                first, *others = self._voices_of(entry)
            aliases = (alias for alias, each in entries if alias and each == entry)
            self.voices += [first._replace(names=(*aliases, *first.names)), *others]

    def _voices_of(self, entry: str) -> list[ListedVoice]:
        parts = _ENTRY.fullmatch(entry)
        if not parts or Path(entry).expanduser().exists():
            return self._voices_in(entry, "", "")
        source, speaker, language = parts.groupdict("").values()
        if not language:
            return self._voices_in(source, speaker, "")
        if not (locale := espeak.locale_for(language)):
            raise ValueError(f"{language!r} is not the code of a language that espeak-ng knows")
        voices = self._voices_in(source, speaker, locale)
        return [voice._replace(names=tuple(f"{name}@{language}" for name in voice.names)) for voice in voices]

    def _voices_in(self, source: str, speaker: str, locale: str) -> list[ListedVoice]:
        if (path := Path(source).expanduser()).is_dir():
            return self._in_folder(path, path.resolve().name, speaker, locale)
        if path.is_file():
            if path.suffix == ".bin":
                beside = path.parent.parent
                return [self._kokoro(beside if kokoro.is_kokoro(beside) else kokoro.hub_folder(), path, locale)]
            return [_piper(path, speaker, locale)]
        if PIPER_NAME.fullmatch(source):
            return [_piper(voice_file(source), speaker, locale)]
        if kokoro.KOKORO_NAME.fullmatch(source):
            return [self._kokoro_on_hub(source, locale)]
        if source.lower() in ("kokoro", kokoro.KOKORO_REPOSITORY.lower(), "hexgrad/kokoro-82m"):
            return [self._kokoro_on_hub(name, locale) for name in ([speaker] if speaker else kokoro.KOKORO_DEFAULTS)]
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) or path.suffix in (".onnx", ".bin"):
            raise ValueError("it is no file or folder, and no name of a voice or a Hub repository")
        return self._in_folder(files.snapshot(source, _REPOSITORY_FILES, OTHER_VOICES), path.name, speaker, locale)

    def _in_folder(self, folder: Path, name: str, speaker: str, locale: str) -> list[ListedVoice]:
        if kokoro.is_kokoro(folder):
            styles = {file.stem: file for file in sorted(folder.glob("voices/*.bin"))}
            if not styles:
                raise ValueError("Kokoro's folder needs its voices, such as voices/af_heart.bin")
            chosen = [_one_of(speaker, list(styles))] if speaker else _usable(list(styles))
            return [self._kokoro(folder, styles[each], locale) for each in chosen]
        if not (folder / "tokens.txt").exists() and len(settings := list(folder.glob("*.onnx.json"))) == 1:
            return [_piper(settings[0].with_suffix(""), speaker, locale)]
        return self._sherpa(folder, name, speaker, locale)

    def _kokoro_on_hub(self, name: str, locale: str) -> ListedVoice:
        kokoro.kokoro_locale(name)  # Before any download, for a voice that could not be used.
        styles = kokoro.hub_file(f"voices/{name}.bin")
        return self._kokoro(kokoro.hub_folder(), styles, locale)

    def _kokoro(self, folder: Path, styles: Path, locale: str) -> ListedVoice:
        locale = locale or kokoro.kokoro_locale(styles.stem)
        return ListedVoice(
            (styles.stem,), folder, lambda gpu: kokoro.KokoroSpeaker(self._kokoro_model(folder, gpu), styles, locale)
        )

    def _sherpa(self, path: Path, name: str, speaker: str, locale: str) -> list[ListedVoice]:
        # Imported late, since sherpa-onnx loads a second ONNX Runtime.
        from stayline_worker.tts.local.sherpa import SherpaSpeaker, SherpaVoiceModel
        from stayline_worker.tts.local.sherpa_folder import SherpaVoiceFolder

        folder = SherpaVoiceFolder(path)
        model = self._sherpa_models.setdefault(path, cache(partial(SherpaVoiceModel, folder)))
        folder.settings()  # So that `stayline download` already says what the folder lacks.
        named = folder.speaker_names

        def voice(own_name: str, which: int | Path) -> ListedVoice:
            if not (spoken := locale or folder.locale_of(own_name)):
                raise ValueError("its model does not say its language, so add that to the entry, as in @de")
            return ListedVoice((own_name,), path, lambda _gpu: SherpaSpeaker(model(), which, spoken), takes_gpu=False)

        if folder.clones and (recording := Path(speaker).expanduser()).is_file():
            return [voice(recording.stem, recording)]
        if folder.clones and not named:
            raise ValueError("the model imitates a recording, so name one, as in FOLDER:ann.wav")
        if not named:
            return [voice(f"{name}-{speaker}" if speaker else name, _number(speaker or "0", {}, None))]
        chosen = [_one_of(speaker, named)] if speaker else _usable(named)
        return [voice(each, folder.recordings.get(each) or named.index(each)) for each in chosen]


def _piper(path: Path, speaker: str, locale: str) -> ListedVoice:
    if not path.with_name(f"{path.name}.json").is_file():
        raise ValueError(f"a Piper voice needs {path.name}.json beside it, and for sherpa-onnx, name the folder")
    settings, parts = piper_settings(path), PIPER_NAME.fullmatch(path.stem)
    names: tuple[str, ...] = (path.stem, parts["speaker"]) if parts else (path.stem,)
    number = None
    if speaker:
        names = tuple(f"{name}-{speaker}" for name in names)
        number = _number(speaker, dict(settings.speaker_id_map), settings.num_speakers)
    return ListedVoice(names, path, partial(PiperSpeaker, path, number=number, locale=locale))


def _usable(speakers: list[str]) -> list[str]:
    """Kokoro's best voice first, and without those whose phonemes cannot be made."""
    kept = [name for name in speakers if not name.startswith(kokoro.UNPHONEMIZED)] or speakers
    return sorted(kept, key=lambda name: name != kokoro.KOKORO_DEFAULTS[0])


def _one_of(speaker: str, names: list[str]) -> str:
    return names[_number(speaker, {name: number for number, name in enumerate(names)}, len(names))]


def _number(speaker: str, numbers: dict[str, int], count: int | None) -> int:
    """The number of a speaker that is given by name or number. `count` is None if only the loaded model knows it."""
    if speaker in numbers:
        return numbers[speaker]
    if speaker.isdecimal() and (count is None or int(speaker) < count):
        return int(speaker)
    known = ", ".join(list(numbers)[:60]) or ("numbers" if count is None else f"the numbers 0 to {count - 1}")
    raise ValueError(f"it has no speaker {speaker!r}, only {known}")
