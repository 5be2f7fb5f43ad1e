"""How to answer a turn that has no words: a long silence, a cough that interrupted a reply, or noise."""

from dataclasses import replace

from stayline.language.backchannels import is_wordless
from stayline.language.stock_phrases import BY_LANGUAGE
from stayline_worker.engine import Message, Request
from stayline_worker.llm.images import has_upload

_AFTER_SILENCE = 'The user has been silent for a while. Reply with "{}" or a similar short question.'


def with_silence_prompt(request: Request) -> Request:
    """The request, with something for the model to answer if the caller has been silent for too long."""
    if not request.after_silence:
        return request
    code = request.language or "en"
    own = (each.phrases.get("still_there") for each in request.config.languages if each.code == code)
    example = next(own, None) or BY_LANGUAGE.get(code, BY_LANGUAGE["en"]).still_there
    cue = Message("user", _AFTER_SILENCE.format(example), reply_language="" if code == "en" else code)
    return replace(request, messages=[*request.messages, cue])


def resuming(request: Request) -> Request:
    """If what interrupted a reply was a cough or a hum, the request for the rest of that reply."""
    *earlier, last = request.messages or [Message("system", "")]
    if not (request.after_interruption and last.role == "user" and _is_wordless(last)):
        return request
    heard = ""
    while earlier and not earlier[-1].calls and earlier[-1].role in ("user", "assistant"):
        if earlier[-1].role == "user" and not _is_wordless(earlier[-1]):
            break
        message = earlier.pop()
        heard = (message.text if message.role == "assistant" else "") + heard
    return replace(request, messages=earlier, spoken_text=heard + request.spoken_text) if earlier else request


def _is_wordless(message: Message) -> bool:
    return is_wordless(message.text) and not has_upload(message)


def only_noise(request: Request) -> bool:
    """Whether the caller's last turn had no words and no upload, and no earlier one is waiting for an answer."""
    messages = [message for message in request.messages if message.role != "system"]
    if not messages or messages[-1].role != "user" or messages[-1].text.strip():
        return False
    worded = [message for message in messages if message.text.strip() or message.calls or has_upload(message)]
    return not worded or worded[-1].role == "assistant"
