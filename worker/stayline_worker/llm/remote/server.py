"""The chat server at `--llm-url`: which kind it is, and what it says of its model."""

import contextlib
import logging
import math
import re
import time
from functools import cached_property

import orjson
from PIL import Image

from stayline import images
from stayline.chat_messages import image_part
from stayline.domain.validation import Json
from stayline_worker.engine import EngineOptions, StartupError
from stayline_worker.inference.endpoint import Endpoint
from stayline_worker.inference.server_errors import ModelServerError
from stayline_worker.llm.remote.efforts import Effort, Efforts
from stayline_worker.llm.remote.image_support import ImageLimit, stated_limit
from stayline_worker.llm.remote.payloads import get, token_count
from stayline_worker.llm.remote.quirks import Quirks
from stayline_worker.llm.thoughts import ThinkTagSplitter, closing_for
from stayline_worker.text import FEATURES

log = logging.getLogger(__name__)

# Servers ignore fields that they do not know, so a server of unknown kind is trusted with these alone.
_BASIC_FEATURES = frozenset({"tools", "tool_choice", "temperature", "top_p", "seed"})
_DEFAULT_CONTEXT_TOKENS = 8192
_TOKENIZE_WAIT_S = 10.0
# What Ollama takes unless it is told otherwise, on all but a large GPU.
_OLLAMA_CONTEXT_TOKENS = 4096
_ASK_OLLAMA_EVERY_S = 60.0
_TEMPLATE = "chat_template_kwargs"
_SWITCHED_MODELS = re.compile(r"(?i)qwen-?3|smollm3")


def _thinking(thinks: bool) -> Json:
    """Qwen's, Gemma's and SmolLM's templates know the first name, and DeepSeek's and Granite's the second."""
    return {_TEMPLATE: {"enable_thinking": thinks, "thinking": thinks}}


class ChatServer:
    def __init__(self, options: EngineOptions, flag: str = "--llm-url", retries: bool = True) -> None:
        assert options.llm_url is not None
        self.endpoint = Endpoint(options.llm_url, options.llm_api_key, flag, "chat_error", retries=retries)
        self.model = options.llm_model or ""
        self.quirks, self.efforts, self.image_limit = Quirks(), Efforts(), ImageLimit()
        # Whether its model takes images. None if it does not say.
        self._says_it_sees: bool | None = None
        # False once it has refused a call's tools.
        self.takes_tools = True
        # Whether the model's template opens a tag for thoughts, with which a reply then begins. None if not known.
        self.opens_thoughts = {"opened": True, "tagged": False}.get(options.llm_thinking)
        self._has_said_so = self.opens_thoughts is not None
        # Whether the template opens no such tag when it is told not to think.
        self._can_skip_thoughts = False
        self.extra_body_keys = frozenset((options.llm_extra_body or "").replace(",", " ").split())
        # The context with which Ollama has loaded the model, or would. 0 for any other server.
        self._ollama_context = 0
        self._ollama_asked_at = -math.inf
        self._options = options
        # The model's entry in the server's `/models`. None until the server is up.
        self._listing: Json | None = None

    async def probe(self) -> None:
        """Learn what the server is, unless that is known. A server that is still starting is asked again later."""
        if self._listing is not None:
            return
        listed = await self.endpoint.models()
        if not (self.model or listed):
            flag = self.endpoint.flag
            advice = "start it first, or give" if listed is None else "give"
            raise StartupError(f"The server at {flag} names no model: {advice} {flag[:-3]}model.")
        if listed is None:
            return
        self.model = self.model or listed[0]["id"]
        # llama.cpp serves its one model under any name.
        named = (model for model in listed if self._is_ours(model["id"]))
        self._listing = next(named, listed[0] if len(listed) == 1 else {})
        self._says_it_sees = await self._ask_whether_it_sees()
        if not self._has_said_so and (prompt := await self._sample_prompt({})):
            self.opens_thoughts, self._has_said_so = bool(closing_for(prompt)), True
            if self.opens_thoughts and (prompt := await self._sample_prompt(_thinking(False))):
                self._can_skip_thoughts = not closing_for(prompt)

    async def _ask_whether_it_sees(self) -> bool | None:
        if self.is_llama_cpp:
            return get(await self._ask_beside("props"), "modalities", dict).get("vision")  # type: ignore[no-any-return]
        if self.is_ollama or self._is_third_partys_on_ollama:
            listed = get(await self._ask_beside("api/show", {"model": self.model}), "capabilities", list)
            return "vision" in listed if listed else None
        if self.is_vllm:
            content = [image_part(images.encode(Image.new("RGB", (64, 64))))]
            body = {"model": self.model, "messages": [{"role": "user", "content": content}]}
            try:
                await self.endpoint.post("../tokenize", _TOKENIZE_WAIT_S, json=body)
            except ModelServerError as error:
                return False if stated_limit(error) == 0 else None
        return None

    @property
    def sees_images(self) -> bool:
        """A server of which nothing is known is tried. If it refuses, the call goes on without the images."""
        return "images" in self.features if self._options.llm_features is not None else self._says_it_sees is not False

    @property
    def is_slow_to_look(self) -> bool:
        """llama.cpp and Ollama take up to seconds for an image, during which they serve nobody else."""
        return bool(self._says_it_sees) and not self.is_vllm

    def with_effort(self, body: Json, effort: Effort, *, thinks: bool | None) -> Json:
        """A server with a chat template may ignore `effort`, so the template too is told whether it `thinks`."""
        body = body | {"reasoning_effort": effort} if effort else body
        # Behind a proxy such a server cannot be told from others, but the model may be one that needs this.
        may_need_it = effort == "none" and not self.is_ollama and _SWITCHED_MODELS.search(self.model)
        if thinks is None or not (self._owner in ("vllm", "llamacpp", "sglang") or may_need_it):
            return body
        return body | {_TEMPLATE: _thinking(thinks)[_TEMPLATE] | body.get(_TEMPLATE, {})}

    def may_open_thoughts(self, body: Json) -> bool:
        """Whether the reply to this request may begin with thoughts that have no opening tag."""
        if (thinks := body.get(_TEMPLATE, {}).get("enable_thinking")) is None:
            return self.opens_thoughts is not False
        if thinks:  # The template may have been sampled with thinking off by default.
            return self.opens_thoughts is not False or self._has_said_so
        return self.opens_thoughts is not False and not self._can_skip_thoughts

    def note_reply(self, think_tags: ThinkTagSplitter, *, is_whole: bool) -> None:
        """Where nobody has said how replies begin, learn it. One that begins with thoughts settles that for good."""
        if self._has_said_so or self.opens_thoughts:
            return
        if think_tags.closed_unopened:
            log.info("The chat model's replies begin with thoughts")
            self.opens_thoughts = True
        elif is_whole or think_tags.marks_thoughts:
            self.opens_thoughts = False

    async def ask_for_context(self) -> None:
        """Ollama cuts a prompt to its context without a word, and has that context in no list of OpenAI's."""
        if self._options.llm_context or time.monotonic() < self._ollama_asked_at + _ASK_OLLAMA_EVERY_S:
            return
        if not (self.is_ollama or self._is_third_partys_on_ollama):
            return
        running = get(await self._ask_beside("api/ps"), "models", list)
        loaded = (each for each in running if self._is_ours(get(each, "name", str)))
        if context := token_count(next(loaded, None), "context_length"):
            self._ollama_context, self._ollama_asked_at = context, time.monotonic()
        elif not self._ollama_context and (shown := await self._ask_beside("api/show", {"model": self.model})):
            stated = re.search(r"(?m)^num_ctx\s+(\d{1,9})$", get(shown, "parameters", str))
            self._ollama_context = int(stated[1]) if stated else _OLLAMA_CONTEXT_TOKENS
        elif not self._ollama_context:
            self._ollama_context, self._ollama_asked_at = _OLLAMA_CONTEXT_TOKENS * self.is_ollama, time.monotonic()

    def _is_ours(self, name: str) -> bool:
        """Ollama adds ":latest"."""
        return name.removesuffix(":latest") == self.model.removesuffix(":latest")

    @property
    def _is_third_partys_on_ollama(self) -> bool:
        return bool(re.fullmatch(rf"(.+/)?{re.escape(self._owner)}/[^/]+:[^/]+", get(self._listing, "id", str)))

    @property
    def cuts_prompts(self) -> bool:
        """Whether it would cut a prompt that is too long, where others refuse it."""
        return self.is_ollama or bool(self._ollama_context)

    @property
    def is_up(self) -> bool:
        return self._listing is not None

    @property
    def _owner(self) -> str:
        return str(get(self._listing, "owned_by", str))

    @property
    def is_vllm(self) -> bool:
        return self._owner == "vllm"

    @property
    def is_llama_cpp(self) -> bool:
        return self._owner == "llamacpp"

    @property
    def is_ollama(self) -> bool:
        """Ollama lists a model under its namespace, which is this one unless the model is a third party's."""
        return self._owner == "library"

    @property
    def known_context_tokens(self) -> int:
        """0 if nobody has said."""
        listed = token_count(self._listing, "max_model_len") or token_count(get(self._listing, "meta", dict), "n_ctx")
        return self._options.llm_context or listed or self._ollama_context

    @property
    def context_tokens(self) -> int:
        return self.known_context_tokens or _DEFAULT_CONTEXT_TOKENS

    @cached_property
    def features(self) -> frozenset[str]:
        """What a job may ask of the server."""
        if (declared := self._options.llm_features) is not None:
            features = frozenset(declared.lower().replace(",", " ").split())
            if unknown := features - FEATURES:
                known = ", ".join(sorted(FEATURES))
                raise StartupError(f"--llm-features has no {min(unknown)!r}: choose from {known}.")
            return features
        if not self.is_vllm:
            return _BASIC_FEATURES | ({"images"} if self._says_it_sees else set())
        # vLLM refuses what its model cannot do, with one exception: for gpt-oss it silently ignores a prefill.
        names = f"{self.model} {get(self._listing, 'root', str)}".lower()
        lacking = {"prefill": "gpt-oss" in names, "images": self._says_it_sees is False}
        return frozenset(feature for feature in FEATURES if not lacking.get(feature))

    async def count_tokens(self, body: Json) -> int:
        """The length of the prompt that a chat request would make. 0 if the server cannot tell without running it."""
        if self.is_vllm:
            return token_count(await self._ask_beside("tokenize", body), "count")
        if self.is_llama_cpp and (prompt := get(await self._ask_beside("apply-template", body), "prompt", str)):
            tokenized = await self._ask_beside("tokenize", {"content": prompt, "add_special": True})
            return len(get(tokenized, "tokens", list))
        return 0

    async def _sample_prompt(self, fields: Json) -> str:
        body = {"model": self.model, "messages": [{"role": "user", "content": "Hi"}], **fields}
        if self.is_vllm:
            pieces = get(await self._ask_beside("tokenize", body | {"return_token_strs": True}), "token_strs", list)
            # Tokenizers spell a line break and a space in these ways.
            return "".join(map(str, pieces)).replace("<0x0A>", "").rstrip("ĊĠ▁")
        return str(get(await self._ask_beside("apply-template", body), "prompt", str)) if self.is_llama_cpp else ""

    async def _ask_beside(self, route: str, body: Json | None = None) -> object:
        """Use a route that stands beside `/v1`. A proxy may hide it, so a failure only means that we do not know."""
        with contextlib.suppress(ModelServerError, orjson.JSONDecodeError):
            if body is None:
                return orjson.loads(await self.endpoint.get(f"../{route}", _TOKENIZE_WAIT_S))
            return orjson.loads(await self.endpoint.post(f"../{route}", _TOKENIZE_WAIT_S, json=body))
        return None
