"""Tells a backchannel ("mm-hmm", "okay") from speech that is meant to interrupt, by its transcript."""

import re

# Hums and coughs, as recognizers spell them: "Mm-hmm", "Uh-huh", "Ahem".
_SOUND = re.compile(r"[hm]+|u+[hm]+|a+h+|a+h[ae]m*|o+h+|hu[hm]|coughs?|coughing|嗯+")
_ASSENT = re.compile(
    r"(?:(?:yes|yeah|yep|yup|ok|okay|right|all right|alright|sure|i see|got it|wow|"
    r"(?:please )?continue|go on|keep going|对的?|好的?|是的|可以|继续说?)(?: |$))*"
)


def _words(transcript: str) -> str:
    return " ".join(word for word in re.findall(r"\w+", transcript.lower()) if not _SOUND.fullmatch(word))


def is_wordless(transcript: str) -> bool:
    return not _words(transcript)


def is_backchannel(transcript: str) -> bool:
    """Whether it says no more than "I am listening"."""
    return bool(_ASSENT.fullmatch(_words(transcript)))
