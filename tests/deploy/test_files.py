"""The files for Docker and Kubernetes, as far as they can be checked without either."""

import itertools
import re
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from prometheus_client import generate_latest

from stayline_cli.main import main
from stayline_cli.settings.options import variables_of
from stayline_cli.settings.presets import GPU_VLLM_ARGUMENTS, PRESETS
from stayline_gateway import metrics as gateway_metrics
from stayline_gateway.http.job_reader import FINISH_WAIT_S
from stayline_worker import metrics as worker_metrics
from tests.support.processes import ROOT

VARIANTS = sorted(path.name.split(".")[1] for path in ROOT.glob("deploy/compose.*.yaml"))
REQUIRED = {"STAYLINE_API_KEY": "k", "PUBLIC_HOST": "voice.example.com", "STAYLINE_ASTERISK_PASSWORD": "p"}
BALANCERS_CONNECTIONS = int(re.search(r"maxconn (\d+)", (ROOT / "deploy/haproxy.cfg").read_text())[1])
MANIFESTS = [
    document
    for name in yaml.safe_load((ROOT / "deploy/kubernetes/kustomization.yaml").read_text())["resources"]
    for document in yaml.safe_load_all((ROOT / "deploy/kubernetes" / name).read_text())
]


def check_settings(role, variables, grace_s):
    """Each variable is a setting of that command, and the process has the time to drain."""
    parameters = {parameter.envvar: parameter for parameter in main.commands[role].params}
    assert {name for name, value in variables.items() if name.startswith("STAYLINE_") and value} <= parameters.keys()

    def seconds(name):
        return float(variables.get(name) or parameters[name].default)

    drain_s = seconds("STAYLINE_DRAIN_TIMEOUT")
    if role == "gateway":
        drain_s = seconds("STAYLINE_DRAIN_DELAY") + max(drain_s, FINISH_WAIT_S) + 1
    assert grace_s > drain_s + 3


@pytest.mark.parametrize(
    "overrides", [c for n in range(len(VARIANTS) + 1) for c in itertools.combinations(VARIANTS, n)], ids="+".join
)
def test_every_variant_is_valid_and_can_scale_and_publishes_no_plain_http_beyond_loopback(compose, overrides):
    services = compose(*overrides, **REQUIRED)
    published = {(name, port["protocol"]): port for name, each in services.items() for port in each.get("ports", ())}
    assert published.pop(("balancer", "tcp"))["host_ip"] == "127.0.0.1"
    if "sip" in overrides:
        assert published.pop(("asterisk", "udp"))["host_ip"] == "127.0.0.1"
    assert published.keys() == {("gateway", "udp"), *([("tls", "tcp")] if "public" in overrides else [])}
    assert {port.get("host_ip") for port in published.values()} == {None if "public" in overrides else "127.0.0.1"}
    settings = services["gateway"]["environment"]
    assert settings["STAYLINE_WEBRTC_ADDRESS"] == ("voice.example.com" if "public" in overrides else "127.0.0.1")
    assert settings["STAYLINE_WEBRTC_MAPPED_PORTS"] == published["gateway", "udp"]["published"]
    assert list(services["redis"]["networks"]) == ["store"]
    for service in services.values():
        assert ("healthcheck" in service, "container_name" in service) == (True, False)
        assert service["ulimits"]["nofile"]["soft"] > 2 * BALANCERS_CONNECTIONS
        if build := service.get("build"):
            file = ROOT / "Dockerfile" if "target" in build else Path(build["context"], build["dockerfile"])
            assert "\nUSER 10001\n" in file.read_text().split(f" AS {build.get('target')}\n")[-1].split("\n\n")[0]
        else:
            assert service["user"] != "root"
        if service["command"][0] == "stayline":
            minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", service["stop_grace_period"]).groups(0)
            check_settings(service["command"][1], service["environment"], int(minutes) * 60 + int(seconds))


def test_a_public_server_insists_on_a_key_and_a_host_name_and_settings_come_from_a_file(compose, tmp_path):
    with pytest.raises(ValueError, match="needs a key"):
        compose("public", PUBLIC_HOST="voice.example.com")
    with pytest.raises(ValueError, match="needs its host name"):
        compose("public", STAYLINE_API_KEY="k")
    (tmp_path / ".env").write_bytes(b"STAYLINE_API_KEY=one two\r\nSTAYLINE_MAX_SESSIONS=3\r\n")
    services = compose("public", PUBLIC_HOST="voice.example.com")
    assert services["gateway"]["environment"]["STAYLINE_API_KEY"] == "one two"
    assert services["worker"]["environment"]["STAYLINE_MAX_SESSIONS"] == "3"


@pytest.mark.parametrize("variant", [None, *VARIANTS])
def test_each_setting_in_the_env_file_is_honoured(compose, tmp_path, variant):
    own = {role: variables_of(main.commands[role]) for role in ("gateway", "worker")}
    given = {name: str(20_000 + number) for number, name in enumerate(sorted(own["gateway"] | own["worker"]))}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in given.items()))
    services = compose(*filter(None, [variant]), PUBLIC_HOST="voice.example.com")
    overridden = {name for role in own for name in own[role] if services[role]["environment"][name] != given[name]}
    its_own = {"public": {"STAYLINE_ALLOW_KEYLESS"}, "sip": {"STAYLINE_PHONE_FILE"}}.get(variant, set())
    assert overridden == {"STAYLINE_HOST", "STAYLINE_PORT", *its_own}
    assert services["balancer"]["ports"][0]["published"] == given["STAYLINE_PORT"]
    assert str(services["gateway"]["ports"][0]["target"]) == given["STAYLINE_WEBRTC_PORT"]
    assert f":{given['STAYLINE_METRICS_PORT']}/" in services["worker"]["healthcheck"]["test"][-1]
    if variant == "sip":
        assert str(tmp_path / given["STAYLINE_PHONE_FILE"]) in [v["source"] for v in services["gateway"]["volumes"]]


def test_the_autoscaler_watches_the_workers_pool_whatever_their_chat_model():
    of_workers = {each["kind"]: each["spec"] for each in MANIFESTS if each["metadata"]["name"] == "stayline-worker"}
    (container,) = of_workers["Deployment"]["template"]["spec"]["containers"]
    (metric,) = of_workers["HorizontalPodAutoscaler"]["metrics"]
    watched = metric["external"]["metric"]["selector"]["matchLabels"]["model"]
    assert {"name": "STAYLINE_MODEL_NAME", "value": watched} in container["env"]


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda m: f"{m['kind']}-{m['metadata']['name']}")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_manifest_fits_the_schema(manifest):
    kubernetes_validate.validate(manifest, "1.33", strict=True)
    if manifest["kind"] == "Deployment":
        pod = manifest["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        variables = {entry["name"]: entry.get("value") for entry in container["env"]}
        check_settings(container["name"], variables, pod["terminationGracePeriodSeconds"])


def test_every_metric_that_is_named_exists_and_every_one_is_described():
    exposed = gateway_metrics.exposition([]) + generate_latest(worker_metrics.REGISTRY)
    names = {name for name in re.findall(r"# TYPE (stayline_\w+)", exposed.decode()) if not name.endswith("_created")}
    text = (ROOT / "docs/operations.md").read_text() + str(MANIFESTS)
    assert {name.removesuffix("_bucket") for name in re.findall(r"stayline_[a-z_]+", text)} == names


def test_under_compose_each_service_has_all_of_its_settings_and_none_of_the_others_secrets():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    own = {role: variables_of(main.commands[role]) for role in ("gateway", "worker")}
    assert {name for name in services["worker"]["environment"] if name.startswith("STAYLINE_")} == own["worker"]
    assert ".env" not in [file["path"] for file in services["worker"]["env_file"]]
    secrets = {name for name in own["worker"] if name.endswith("_API_KEY")}
    assert {name: services["gateway"]["environment"].get(name) for name in secrets} == dict.fromkeys(secrets, "")


def test_under_compose_gateways_and_workers_share_the_folder_of_the_default_encryption_key(compose):
    services = compose("minicpm", REF_VOICE="./voice.wav").values()
    ours = [service for service in services if service["command"][0] == "stayline"]
    folder = "/home/stayline/.local/share/stayline"
    assert [{each["target"]: each["source"] for each in service["volumes"]}[folder] for service in ours] == ["keys"] * 3
    assert folder in (ROOT / "Dockerfile").read_text()


def test_the_gpu_presets_vllm_is_started_as_a_worker_would_start_it(compose):
    services = compose("gpu")
    assert services["vllm"]["command"][:5] == [PRESETS["gpu"]["llm"], *GPU_VLLM_ARGUMENTS]
    assert services["worker"]["environment"]["STAYLINE_PRESET"] == "gpu"


@pytest.mark.parametrize("variant", ["gpu", "vllm"])
def test_a_worker_that_is_given_a_gpu_has_the_build_for_it_and_insists_on_it(compose, variant):
    worker = compose(variant)["worker"]
    assert (worker["build"]["args"]["TORCH_BACKEND"], worker["environment"]["STAYLINE_DEVICE"]) == ("", "cuda")
