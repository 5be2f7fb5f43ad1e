"""What a model's workers can do for a response, and how they count its tokens."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from stayline.domain.limits import MAX_ID_CHARS

_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Stop = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARS)]


class Sampling(Struct):
    """Each field has the same name in a chat request, and is a feature that a model may or may not have."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.1, le=10)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=4)] | None = None


FEATURES = frozenset(
    {"images", "tools", "tool_choice", "format", "logprobs", "reasoning", "prefill", *Sampling.__struct_fields__}
)


class Offer(Struct, frozen=True):
    """Workers publish this, so that a gateway can refuse at once, even a request that is to run in the background."""

    features: frozenset[str]
    # For a request that sets none.
    temperature: float = 1.0
    max_output_tokens: int | None = None
    # The labels of the operator's tool servers.
    servers: frozenset[str] = frozenset()
    # Even without the feature, it takes the images of a call's delegated job, and does without them if it must.
    sees_in_calls: bool = False

    def limited_to(self, labels: Iterable[str] | None) -> "Offer":
        """As a tenant sees it that may use only these tool servers, or with None all."""
        return self if labels is None else replace(self, servers=self.servers.intersection(labels))


class Tokens(Struct, frozen=True):
    input: int = 0
    output: int = 0
    # How many of the input tokens were cached, and how many of the output tokens were reasoning.
    cached: int = 0
    reasoning: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))
