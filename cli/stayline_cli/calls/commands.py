"""The commands under `stayline calls`."""

import contextlib
from pathlib import Path
from typing import Any

import click

from stayline.runtime.process import run
from stayline_cli.settings import options

_call_id = click.argument("call_id")
_as_json = click.option("--json", "as_json", is_flag=True, help="Write the server's own JSON.")
_EXAMPLES = {"outcome": "result=booked", "metadata": "customer=42", "variables": "name=Ana"}


def _run(action: str, url: str, api_key: str | None, **arguments: Any) -> None:
    from stayline_cli.calls import actions
    from stayline_cli.calls.api import CallsApi

    async def act() -> None:
        async with contextlib.aclosing(CallsApi(url, api_key)) as api:
            await getattr(actions, action)(api, **arguments)

    run("calls", act(), "error")


def _pairs(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter(f"it looks like {_EXAMPLES[str(parameter.name)]}")
    return dict(pair.split("=", 1) for pair in given)


@click.group(invoke_without_command=True)
@options.access
@click.pass_context
def calls(context: click.Context, /, **access: Any) -> None:
    """Place, list, read, hear and end calls, live or ended. Alone, it lists the latest."""
    options.pass_access_on(context, access)
    if context.invoked_subcommand is None:
        _run("list_calls", **access)


@calls.command("list")
@options.access
@click.option("--status", type=click.Choice(["live", "ended"], case_sensitive=False), help="Only such calls.")
@click.option("--since", type=click.DateTime(), help="Only those that began then or later, in local time.")
@click.option("--until", type=click.DateTime(), help="Only those that began before then.")
@click.option("--metadata", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Only those with it.")
@click.option("--agent", metavar="NAME", help="Only those that began with this agent.")
@click.option("--version", type=click.IntRange(1), help="Only those that began with this version of it.")
@click.option("--outcome", multiple=True, callback=_pairs, metavar="FIELD=VALUE", help="Only those with that outcome.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many at most.")
@_as_json
def list_calls(**given: Any) -> None:
    """List calls, the newest first."""
    _run("list_calls", **given)


@calls.command()
@click.argument("to", nargs=-1, required=True)
@options.access
@click.option("--from", "from_", metavar="NUMBER", help="Your number.  [default: your only one]")
@click.option("--agent", metavar="NAME", help="Who speaks.  [default: whoever answers that number]")
@click.option("--variable", "variables", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="For the agent.")
@click.option("--metadata", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="For the record.")
@click.option("--carrier", help="twilio, telnyx or asterisk, if the gateway can dial with several.")
@click.option(
    "--idempotency-key", metavar="KEY", help="With the same key, a repeat within a day places no second call."
)
@click.option("--wait", is_flag=True, help="Wait for the call's end, and show its record.")
@_as_json
def dial(to: tuple[str, ...], **given: Any) -> None:
    """Place a phone call, and print its id."""
    _run("dial", to=" ".join(to), **given)


@calls.command()
@_call_id
@options.access
@_as_json
def show(**given: Any) -> None:
    """Show a call's transcript, with its tools and where each turn's time went."""
    _run("show", **given)


@calls.command()
@_call_id
@options.access
@click.option("--sound", is_flag=True, help="Also play both voices.")
def listen(**given: Any) -> None:
    """Follow a live call until it ends."""
    _run("listen", **given)


@calls.command()
@_call_id
@options.access
@click.option("--after-speech", is_flag=True, help="Let the assistant finish first.")
def hangup(**given: Any) -> None:
    """End a call for good."""
    _run("hang_up", **given)


@calls.command()
@_call_id
@options.access
@click.option("--line", type=click.IntRange(1), help="Begin at this line, as `show` numbers them.")
@click.option("--out", type=Path, help="Save it as a WAV file, and play nothing.")
def recording(**given: Any) -> None:
    """Play or save a call's recording."""
    _run("recording", **given)


@calls.command()
@_call_id
@options.access
@click.option("--out", type=Path, help="The folder for them.  [default: CALL_ID]")
def images(**given: Any) -> None:
    """Save a recorded call's pictures and video frames, each named for its line of `show`."""
    _run("images", **given)


@calls.command()
@_call_id
@options.access
def delete(**given: Any) -> None:
    """Delete all that is kept of an ended call."""
    _run("delete", **given)


@calls.command()
@_call_id
@options.access
@click.option("--out", type=Path, help="The file to write. The caller's audio goes beside it.  [default: CALL_ID.yaml]")
def scenario(**given: Any) -> None:
    """Turn a call into a scenario for `stayline test`."""
    _run("scenario", **given)
