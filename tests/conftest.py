import asyncio
import importlib
import importlib.util
import sys

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.support")

from scripts import asterisk  # noqa: E402
from tests.support.clients.wire import Wire  # noqa: E402
from tests.support.processes import Deployment, Server, client_python  # noqa: E402

# On macOS, some libraries do not survive a fork.
Server.may_fork = sys.platform == "linux"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# The folders and files whose tests cause faults, fuzz, need more programs than Redis, or wait on timers.
SLOW = (
    *(
        "faults/",
        "worker/hosted/test_call",
        "worker/engines/test_paid_servers",
        "simulation/",
        "compatibility/test_upgrade",
        "fuzz/",
        "deploy/",
        "e2e/responses_api/",
        "e2e/agents/",
        "e2e/backend/",
        "e2e/stored_agents/",
        "e2e/public/",
        "e2e/webrtc/",
        "e2e/phone/",
        "e2e/live/",
        "e2e/test_admission",
        "e2e/images/",
    ),
    *("cli/up/", "cli/bench/", "cli/admin/test_seeing", "gateway/auth/test_quotas", "gateway/console/"),
    *("worker/calls/test_simulation", "worker/session/test_properties", "worker/plugins/test_plugin"),
    "worker/engines/",
)


# The tests that keep a core busy for minutes. One process runs them all, so that the other core is left for the rest.
BUSY = ("simulation/", "fuzz/", "worker/calls/test_simulation", "worker/session/test_properties")
# The folders whose tests share one deployment, but for those that kill processes.
SHARING = ("e2e/public/", "e2e/agents/", "e2e/stored_agents/", "e2e/live/", "e2e/responses_api/")


def is_in(item, paths):
    return item.nodeid.removeprefix("tests/").startswith(paths)


def group_of(item):
    """One process runs all tests of a group."""
    if item.get_closest_marker("models"):
        return "models"
    if is_in(item, BUSY):
        return "busy"
    if is_in(item, SHARING) and item.path.stem != "test_survival":
        return item.path.parent.name
    return f"{item.path.parent.name}.{item.path.stem}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Most tests mostly wait, so they run beside the busy ones. Those with models need both cores, and come last."""
    items.sort(key=lambda item: {"busy": -1, "models": 1}.get(group_of(item), 0))
    for item in items:
        if is_in(item, SLOW):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("sip") and not asterisk.COMMAND.exists():
            item.add_marker(pytest.mark.skip(reason="see `make test-sip`"))
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


@pytest.fixture
def deployment(tmp_path):
    """Nothing runs yet: the test starts what it needs."""
    with Deployment(tmp_path) as deployment:
        yield deployment


@pytest.fixture
async def wires():
    """Makes `Wire`s, and drops their sockets when the test is over."""
    made = []

    def make(kind=Wire):
        made.append(kind())
        return made[-1]

    yield make
    for wire in made:
        wire.drop()
    await asyncio.gather(*(wire.socket.wait_closed() for wire in made if wire.socket))


@pytest.fixture
def wire(wires):
    return wires()


@pytest.fixture
def duplex(monkeypatch):
    """vllm-omni's client module, from its own environment, without the package's `__init__`, which needs torch."""
    (packages,) = client_python("vllm_omni").parents[1].glob("lib/*/site-packages")
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])
    monkeypatch.setitem(
        sys.modules, "vllm_omni", importlib.util.module_from_spec(importlib.util.find_spec("vllm_omni"))
    )
    return importlib.import_module("vllm_omni.clients.duplex")
