"""The chat server at `--llm-url`: which kind it is, and what it says of its model."""

import contextlib
import logging
from functools import cached_property

import orjson

from stayline.domain.validation import Json
from stayline_worker.engine import EngineOptions, StartupError
from stayline_worker.models.chat.remote.fields import get, token_count
from stayline_worker.models.chat.remote.quirks import Quirks
from stayline_worker.models.chat.thoughts import opens_thoughts
from stayline_worker.models.runtime.backend_errors import BackendError
from stayline_worker.models.runtime.endpoint import Endpoint
from stayline_worker.text import FEATURES

log = logging.getLogger(__name__)

# Servers ignore fields that they do not know, so a server of unknown kind is trusted with these alone.
_BASIC_FEATURES = frozenset({"tools", "tool_choice", "temperature", "top_p", "seed"})
_DEFAULT_CONTEXT_TOKENS = 8192
_TOKENIZE_WAIT_S = 10.0


class ChatServer:
    def __init__(self, options: EngineOptions, flag: str = "--llm-url", retries: bool = True) -> None:
        assert options.llm_url is not None
        self.endpoint = Endpoint(options.llm_url, options.llm_api_key, flag, "chat_error", retries=retries)
        self.model = options.llm_model or ""
        self.quirks = Quirks()
        # False once it has refused a call's tools.
        self.takes_tools = True
        # Whether the model's template opens a <think> tag, so that a reply begins with thoughts.
        self.opens_thoughts = options.llm_thinking == "opened"
        self._has_said_so = options.llm_thinking != "auto"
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
            raise StartupError(f"The server at {flag} names no model: start it first, or give {flag[:-3]}model.")
        if listed is None:
            return
        self.model = self.model or listed[0]["id"]
        # llama.cpp serves its one model under any name, and Ollama adds ":latest".
        named = (model for model in listed if model["id"].removesuffix(":latest") == self.model.removesuffix(":latest"))
        self._listing = next(named, listed[0] if len(listed) == 1 else {})
        if not self._has_said_so and opens_thoughts(await self._sample_prompt()):
            self.opens_thoughts = self._has_said_so = True

    def note_reply(self, *, closed_unopened_tag: bool) -> None:
        """Where neither the operator nor the server has said whether replies begin with thoughts, expect the last."""
        if not self._has_said_so and self.opens_thoughts != closed_unopened_tag:
            log.info("The chat model's replies %s with thoughts", "begin" if closed_unopened_tag else "do not begin")
            self.opens_thoughts = closed_unopened_tag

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
        return self._options.llm_context or listed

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
            return _BASIC_FEATURES
        # vLLM refuses what its model cannot do, with one exception: for gpt-oss it silently ignores a prefill.
        names = f"{self.model} {get(self._listing, 'root', str)}".lower()
        return FEATURES - {"prefill"} if "gpt-oss" in names else FEATURES

    async def count_tokens(self, body: Json) -> int:
        """The length of the prompt that a chat request would make. 0 if the server cannot tell without running it."""
        if self.is_vllm:
            return token_count(await self._ask_beside("tokenize", body), "count")
        if self.is_llama_cpp and (prompt := get(await self._ask_beside("apply-template", body), "prompt", str)):
            tokenized = await self._ask_beside("tokenize", {"content": prompt, "add_special": True})
            return len(get(tokenized, "tokens", list))
        return 0

    async def _sample_prompt(self) -> str:
        body = {"model": self.model, "messages": [{"role": "user", "content": "Hi"}]}
        if self.is_vllm:
            pieces = get(await self._ask_beside("tokenize", body | {"return_token_strs": True}), "token_strs", list)
            # Tokenizers spell a line break and a space in these ways.
            return "".join(map(str, pieces)).replace("<0x0A>", "").rstrip("ĊĠ▁")
        return str(get(await self._ask_beside("apply-template", body), "prompt", str)) if self.is_llama_cpp else ""

    async def _ask_beside(self, route: str, body: Json) -> object:
        """Use a route that stands beside `/v1`. A proxy may hide it, so a failure only means that we do not know."""
        with contextlib.suppress(BackendError, orjson.JSONDecodeError):
            return orjson.loads(await self.endpoint.post(f"../{route}", _TOKENIZE_WAIT_S, json=body))
        return None
