"""Tells a reasoning model's thoughts from its words, when both come as text."""

from stayline.domain.limits import MAX_TEXT_CHARS

OPEN, CLOSE = "<think>", "</think>"


def opens_thoughts(prompt: str) -> bool:
    """Whether a chat template has ended this prompt with the opening tag, so that the reply only closes it."""
    return prompt.rstrip().endswith(OPEN)


class ThinkTagSplitter:
    """A reply begins with thoughts if it begins with the opening tag, or if its template has `opened` that tag."""

    def __init__(self, *, opened: bool = False) -> None:
        # Whether the reply has closed a tag that it did not open.
        self.closed_unopened = False
        self._held = ""
        self._read = self._opened_by_template if opened else self._undecided

    def feed(self, content: str) -> tuple[str, str]:
        """Return the thoughts and the words that `content` adds."""
        text, self._held = self._held + content, ""
        return self._read(text)

    def expect_words(self) -> None:
        """The server sends the thoughts in a field of their own, so its text has none."""
        if self._read in (self._opened_by_template, self._undecided):
            self._read = self._words

    def flush(self, *, cut_short: bool = False) -> tuple[str, str]:
        """A whole reply that never closed its template's tag was all words."""
        is_thinking = self._read == self._thoughts or (cut_short and self._read == self._opened_by_template)
        return (self._held, "") if is_thinking else ("", self._held)

    def _undecided(self, text: str) -> tuple[str, str]:
        if text.lstrip().startswith(OPEN):
            self._read, text = self._thoughts, text.lstrip().removeprefix(OPEN)
        elif OPEN.startswith(text.lstrip()) and len(text) < MAX_TEXT_CHARS:
            self._held = text
            return "", ""
        else:
            self._read = self._probably_words
        return self._read(text)

    def _opened_by_template(self, text: str) -> tuple[str, str]:
        if CLOSE not in text and len(text) < MAX_TEXT_CHARS // 2:
            self._held = text
            return "", ""
        self.closed_unopened, self._read = True, self._thoughts
        return self._read(text.lstrip().removeprefix(OPEN))

    def _thoughts(self, text: str) -> tuple[str, str]:
        thoughts, closed, rest = text.partition(CLOSE)
        if not closed:
            return self._without_partial_tag(thoughts), ""
        self._read = self._gap
        return thoughts, self._read(rest)[1]

    def _gap(self, text: str) -> tuple[str, str]:
        if text.strip():
            self._read = self._words
        return "", text.lstrip()

    def _probably_words(self, text: str) -> tuple[str, str]:
        if OPEN in text.partition(CLOSE)[0]:  # The reply talks about the tags.
            self._read = self._words
        elif CLOSE in text:
            self.closed_unopened, self._read = True, self._thoughts
        else:
            return "", self._without_partial_tag(text)
        return self._read(text)

    def _words(self, text: str) -> tuple[str, str]:
        return "", text

    def _without_partial_tag(self, text: str) -> str:
        end = text[cut:] if (cut := text.rfind("<", -len(CLOSE))) >= 0 else ""
        self._held = end if CLOSE.startswith(end) or OPEN.startswith(end) else ""
        return text.removesuffix(self._held)
