import pytest

from tests.support.calls import KEY_FLAGS, Api, Sideband, bearer
from tests.support.processes import SCRIPTED, Deployment


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Two gateways with two tenants, and a worker that lets go of a dropped call at once and forgets it soon."""
    with Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        flags = ("--max-sessions", 100, "--detach-grace", 2, "--resume-window", 4)
        yield deployment.start(gateways=2, engine=SCRIPTED, worker_flags=flags, gateway_flags=KEY_FLAGS)


@pytest.fixture
def api(stack):
    return Api(stack.gateways[1])


@pytest.fixture
async def caller(stack, wires):
    return await wires().open(stack.url, headers=bearer())


@pytest.fixture
def join(stack, wires):
    return lambda caller, **query: wires(Sideband).join(stack.gateways[1].url, caller.session_id, **query)
