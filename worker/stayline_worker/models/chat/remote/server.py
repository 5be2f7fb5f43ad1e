"""The chat server at `--llm-url`: which kind it is, and what it says of its model."""

from functools import cached_property

from stayline.domain.validation import Json
from stayline_worker.engine import EngineOptions, StartupError
from stayline_worker.models.runtime.endpoint import Endpoint
from stayline_worker.text import FEATURES

# Servers ignore fields that they do not know, so a server of unknown kind is trusted with these alone.
_BASIC_FEATURES = frozenset({"tools", "temperature", "top_p", "seed"})
_DEFAULT_CONTEXT_TOKENS = 8192


class ChatServer:
    def __init__(self, options: EngineOptions) -> None:
        assert options.llm_url is not None
        self.endpoint = Endpoint(options.llm_url, options.llm_api_key, "--llm-url")
        self.model = options.llm_model or ""
        self._options = options
        # The model's entry in the server's `/models`.
        self._listing: Json = {}

    async def probe(self) -> None:
        listed = await self.endpoint.models()
        if not (self.model or listed):
            raise StartupError("The server at --llm-url names no model: start it first, or give --llm-model.")
        self.model = self.model or listed[0]["id"]
        self._listing = next((model for model in listed if model["id"] == self.model), {})

    @property
    def is_vllm(self) -> bool:
        return self._listing.get("owned_by") == "vllm"

    @property
    def context_tokens(self) -> int:
        listed = self._listing.get("max_model_len")
        return self._options.llm_context or (listed if type(listed) is int else 0) or _DEFAULT_CONTEXT_TOKENS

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
        return FEATURES - {"prefill"} if "gpt-oss" in f"{self.model} {self._listing.get('root')}".lower() else FEATURES
