import pytest

from tests.support.processes import SCRIPTED, Deployment


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Two gateways and a worker with room for every test of a module. Its engine is `echo`, plus some orders."""
    with Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        yield deployment.start(gateways=2, engine=SCRIPTED, worker_flags=("--max-sessions", 100))
