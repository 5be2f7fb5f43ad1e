"""Tool calls that a model has made, and that wait until the caller has agreed to them."""

from msgspec import Struct

from stayline.domain.config import Tool

# The field in which a job that a call has delegated hands them to that call, in its ended response.
HELD_CALLS = "held_calls"


class HeldCall(Struct, frozen=True):
    tool: Tool
    arguments: str
    # If not, it waits only so that the calls which were made together keep their order.
    is_read_back: bool
