import pytest

from tests.support.processes import Deployment

SEEING = "tests.support.engines.Seeing"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        yield deployment.start(engine=SEEING, worker_flags=("--max-sessions", 100))
