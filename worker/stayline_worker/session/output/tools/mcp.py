"""Lists the tools of the operator's MCP servers for a call. Each server is asked once, and `runs` makes the calls."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from stayline.domain import events, served_tools
from stayline.domain.config import Config, McpServer
from stayline.domain.errors import Problem
from stayline.domain.items import McpListing
from stayline.domain.limits import KIB, MAX_FREE_JSON_BYTES, MAX_TOOLS
from stayline.domain.served_tools import qualified
from stayline.domain.validation import Json
from stayline_worker.session.needs import ListTools
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import Listing


def update_listings(data: SessionData, response: Config | None = None, *, retries: bool = False) -> None:
    """List the servers of the session, and of the `response` that is about to start. Forget all others."""
    documents, active = data.documents, data.state.response
    configs = (data.config, response or (documents.responses[active.id].config if active else data.config))
    wanted = [server for config in configs if _has_tools(config) for server in config.mcp_servers]
    kept = [each for each in documents.listings if each.server in wanted and not (retries and each.failed)]
    for server in wanted:
        if all(each.server != server for each in kept):
            item, previous_id = McpListing(data.new_id("item"), server.server_label), data.conversation.last_id
            data.conversation.insert(item, previous_id)
            data.emit(events.McpListingChanged(item, previous_id, "in_progress"))
            kept.append(Listing(server, item.id))
    documents.listings = kept


def _has_tools(config: Config) -> bool:
    can_call = not config.streaming or config.capabilities.calls_in_stream
    return config.kind == "realtime" and can_call and not config.delegation


def due_listings(data: SessionData) -> list[ListTools]:
    return [ListTools(each.item_id, each.server.server_label) for each in data.documents.listings if each.tools is None]


def receive_listing(data: SessionData, need: ListTools, result: Sequence[Json] | Problem) -> None:
    if need not in due_listings(data):
        return
    index, listing = next(each for each in enumerate(data.documents.listings) if each[1].item_id == need.item_id)
    problem = result if isinstance(result, Problem) else None
    entries = () if isinstance(result, Problem) else result
    tools = tuple(entry for entry in entries if served_tools.matches(entry, listing.server.allowed_tools))
    if len(tools) > MAX_TOOLS or len(msgspec.json.encode(tools)) > MAX_FREE_JSON_BYTES:
        limit = f"{MAX_TOOLS} tools or {MAX_FREE_JSON_BYTES // KIB} KiB"
        problem, tools = Problem("invalid_value", f"The server has over {limit}: set 'allowed_tools'."), ()
    data.documents.listings[index] = replace(listing, tools=tools, failed=problem is not None)
    item = McpListing(
        need.item_id, need.server_label, tuple(map(served_tools.as_listed, tools)), problem.message if problem else None
    )
    is_kept = item.id in data.conversation
    if is_kept:
        data.conversation.replace(item)
    previous_id = data.conversation.previous_id(item.id) if is_kept else None
    data.emit(events.McpListingChanged(item, previous_id, "failed" if problem else "completed"))


def offered(data: SessionData, config: Config) -> Iterator[tuple[str, McpServer, Json]]:
    taken = {tool.name for tool in config.tools}
    for listing in (each for each in data.documents.listings if each.server in config.mcp_servers):
        for entry in listing.tools or ():
            if (name := qualified(listing.server.server_label, entry["name"])) not in taken:
                taken.add(name)
                yield name, listing.server, entry
