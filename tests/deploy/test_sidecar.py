"""The sidecar's service, against the source of the vllm-omni that the engine's tests run."""

import re

import pytest
import yaml

from stayline_worker.engines.sidecar import models
from tests.support.processes import ROOT, client_python

# The docs' table of what to set for each model: its name, checkpoint, deploy file, sessions and GPUs.
DOCUMENTED = re.findall(
    r"^\| `([\w-]+)` \| `(\S+/\S+)` \| `(\S+\.yaml)` \| (\d+) \| (\d+) \|$",
    (ROOT / "docs/engines.md").read_text(),
    re.M,
)


@pytest.fixture(scope="module")
def package():
    (folder,) = client_python("vllm_omni").parents[1].glob("lib/*/site-packages/vllm_omni")
    return folder


def deploy_file(package, name):
    """Its settings over those of its base, whose stages come first."""
    own = yaml.safe_load((package / "deploy" / name).read_text())
    base = deploy_file(package, own["base_config"]) if "base_config" in own else {"stages": []}
    return base | own | {"stages": base["stages"] + own["stages"]}


def test_the_image_has_that_release_on_its_vllm_and_is_given_only_its_flags(compose, package):
    services = compose("minicpm")
    sidecar, (dist_info,) = services["sidecar"], package.parent.glob("vllm_omni-*.dist-info")
    release, arguments = dist_info.stem.partition("-")[2], sidecar["build"]["args"]
    omni, vocoder = arguments["PACKAGES"].split()
    assert (omni, arguments["BASE"]) == (f"vllm-omni=={release}", f"vllm/vllm-openai:v{release.partition('rc')[0]}")
    assert f"Requires-Dist: {vocoder};" in (dist_info / "METADATA").read_text()
    assert all(f"ARG {name}=" in (ROOT / "deploy/model-server.Dockerfile").read_text() for name in arguments)
    own = {word.partition("=")[0] for word in sidecar["command"][1:]} - {"--trust-remote-code", "--host", "--port"}
    assert own <= set(re.findall(r'"(--[\w-]+)"', (package / "entrypoints/cli/serve.py").read_text()))
    _, checkpoint, file, sessions, _ = DOCUMENTED[0]
    assert (sidecar["command"][0], sidecar["command"][2]) == (checkpoint, f"--deploy-config={file}")
    environment = services["minicpm-worker"]["environment"]
    assert (environment["STAYLINE_MAX_SESSIONS"], environment["STAYLINE_REF_VOICE"]) == (sessions, "")


@pytest.mark.parametrize("model", models.KNOWN, ids=lambda model: model.name)
def test_what_we_say_of_a_model_is_what_its_deploy_file_has(package, model):
    ((checkpoint, file, sessions, gpus),) = (row[1:] for row in DOCUMENTED if row[0] == model.name)
    deploy = deploy_file(package, file)
    assert (deploy["session_mode"], model.checkpoint in checkpoint.lower()) == ("duplex", True)
    assert deploy.get("duplex_session", {}).get("max_sessions", 1) == int(sessions)
    assert len({stage["devices"] for stage in deploy["stages"] if "devices" in stage}) == int(gpus)
    if model.is_lockstep:
        assert deploy["stages"][0]["max_model_len"] == model.context.total
