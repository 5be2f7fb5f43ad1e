"""The tokens that a response has used."""

from msgspec import Struct


class Tokens(Struct, frozen=True):
    input: int = 0
    output: int = 0
    # How many of the input tokens were cached, and how many of the output tokens were reasoning.
    cached: int = 0
    reasoning: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))
