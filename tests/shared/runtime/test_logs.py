"""What a process logs."""

import subprocess
import sys

from tests.support.topologies import Secured

# The loop stalls while Redis answers, so at each step of the handshake the time runs out for some connection.
GIVING_UP = """
import asyncio, contextlib, ssl, sys, time
from stayline.runtime import process

context, opened = ssl._create_unverified_context(), []

async def connect(wait_s):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(wait_s):
            opened.append(await asyncio.open_connection("127.0.0.1", int(sys.argv[1]), ssl=context))

async def main():
    opening = asyncio.gather(*(connect(wait_ms / 1000) for wait_ms in range(5, 300, 5)))
    while not opening.done():
        time.sleep(0.02)
        await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(lambda: 1 / 0)
    await asyncio.sleep(0)

process.run("worker", main())
"""


def test_a_tls_connection_given_up_as_it_opens_is_no_error_and_a_real_fault_still_is(deployment):
    command = [sys.executable, "-c", GIVING_UP, str(Secured(deployment).server().port)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert (log.count("Traceback"), log.count("ZeroDivisionError")) == (1, 1), log
