"""deploy/compose.public.yaml and deploy/compose.sip.yaml, together as on a real server."""

import asyncio
import contextlib
import ssl
from types import SimpleNamespace

import httpx2
import orjson
import pytest
import trustme
import websockets

from stayline_cli.chaos import tones
from tests.deploy.docker.callers import call_by_first_candidate
from tests.deploy.docker.project import PUBLIC_SERVER, Project, free_range
from tests.support.calls import bearer
from tests.support.clients.sip import PHONE_PASSWORD, SipPhone
from tests.support.clients.webrtc import RtcWire
from tests.support.waiting import eventually

HOST = "voice.test"
# Caddy can also be an ACME certificate authority, which checks its challenges as a public one does.
AUTHORITY_CADDYFILE = """{
  admin off
  skip_install_trust
  pki {
    ca local {
      root {
        cert /authority/root.pem
        key /authority/key.pem
      }
    }
  }
}
http://127.0.0.1 {
  respond 200
}
authority {
  tls internal
  acme_server
}
"""


@pytest.fixture(scope="module")
def issuer():
    return trustme.CA()


@pytest.fixture(scope="module")
def project(tmp_path_factory, issuer):
    with Project(folder := tmp_path_factory.mktemp("project"), *PUBLIC_SERVER) as project:
        certificate = issuer.issue_cert(HOST)
        certificate.cert_chain_pems[0].write_to_path(folder / "chain.pem")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        (folder / "examples/phone.yaml").write_text("session: {instructions: Be brief.}\n")
        project.settings |= {"TLS_CERTIFICATE": "chain.pem", "TLS_KEY": "key.pem"}
        project.settings |= {"SIP_PHONE_PASSWORD": PHONE_PASSWORD, "RTP_PORTS": free_range(6)}
        project.settings["STAYLINE_REDIS_URL"] = "redis://other-redis"
        project.services["other-redis"] = {"extends": {"file": "compose.yaml", "service": "redis"}}
        project.services["other-redis"]["volumes"] = ["/data"]
        project.services["redis"] = {"depends_on": {"other-redis": {"condition": "service_healthy"}}}
        # What public DNS would say.
        project.services["gateway"]["extra_hosts"] = [f"{HOST}:host-gateway"]
        project.services["tls"]["networks"] = {"default": {"aliases": [HOST]}}
        asyncio.run(project.build())
        asyncio.run(project.up())
        yield project


def trusting(issuer):
    issuer.configure_trust(context := ssl.create_default_context())
    return context


def https(project, issuer):
    async def name_the_host(request):
        request.extensions["sni_hostname"] = HOST

    return httpx2.AsyncClient(
        base_url=f"https://127.0.0.1:{project.settings['HTTPS_PORT']}",
        headers={"Host": HOST, **bearer(project.settings["STAYLINE_API_KEY"])},
        verify=trusting(issuer),
        event_hooks={"request": [name_the_host]},
        trust_env=False,
        timeout=30,
    )


async def test_a_given_certificate_serves_requests_and_calls_to_those_with_the_key(project, issuer):
    async with https(project, issuer) as client:
        assert (await client.post("/v1/responses", json={"input": "Hi"})).json()["status"] == "completed"
        assert (await client.get("/v1/models", headers=bearer("wrong"))).status_code == 401
        redirect = await client.get(f"http://127.0.0.1:{project.settings['HTTP_PORT']}/v1/models")
        assert (redirect.status_code, redirect.headers["location"]) == (308, f"https://{HOST}/v1/models")
    route = {"host": "127.0.0.1", "port": project.settings["HTTPS_PORT"], "proxy": None, "ssl": trusting(issuer)}
    key = bearer(project.settings["STAYLINE_API_KEY"])
    async with websockets.connect(f"wss://{HOST}/v1/realtime", additional_headers=key, **route) as socket:
        assert orjson.loads(await socket.recv())["type"] == "session.created"


async def test_each_gateway_names_only_its_own_port_for_webrtc(project, issuer, wires):
    async def have_found_their_ports():
        return (await project.compose("logs", "gateway")).count("Clients reach this gateway's UDP port") == 2

    await eventually(have_found_their_ports)
    async with https(project, issuer) as client:
        for _ in range(2):
            ((ip, _),) = await call_by_first_candidate(wires(RtcWire), client)
            assert not ip.startswith("127.")


async def test_the_redis_that_is_named_in_the_env_file_holds_everything(project):
    assert int(await project.compose("exec", "-T", "other-redis", "redis-cli", "dbsize")) > 0
    assert int(await project.compose("exec", "-T", "redis", "redis-cli", "dbsize")) == 0


@pytest.mark.skipif("sip" not in PUBLIC_SERVER, reason="STAYLINE_TEST_WITHOUT_SIP is set")
async def test_a_softphone_hears_its_echo(project):
    async with SipPhone(SimpleNamespace(address=("127.0.0.1", 5060))) as phone:
        assert await phone.ring().outcome() == 200
        phone.handset.say(tones.say(range(8)))
        await phone.handset.until_word(7)


async def test_a_request_that_fails_leaves_no_token_in_the_log(project, issuer):
    await project.compose("kill", "balancer")
    try:
        async with https(project, issuer) as client:
            assert (await client.get("/v1/realtime?resume_token=the-secret")).status_code == 502
    finally:
        await project.compose("start", "balancer")
    assert "the-secret" not in await project.compose("logs", "tls")


async def test_without_a_given_certificate_one_is_fetched_and_kept(project):
    root = trustme.CA()
    (folder := project.folder / "authority").mkdir()
    root.cert_pem.write_to_path(folder / "root.pem")
    root.private_key_pem.write_to_path(folder / "key.pem")
    (folder / "Caddyfile").write_text(AUTHORITY_CADDYFILE)
    mount = ["./authority:/authority:ro"]
    project.services["authority"] = {
        "build": {"context": "deploy/tls", "network": "host"},
        "command": ["caddy", "run", "--config", "/authority/Caddyfile"],
        "volumes": mount,
        "healthcheck": {"test": ["CMD", "wget", "-qO-", "http://127.0.0.1"], "interval": "1s", "retries": 60},
    }
    project.services["tls"] |= {"volumes": mount, "environment": {"SSL_CERT_FILE": "/authority/root.pem"}}
    del project.settings["TLS_CERTIFICATE"], project.settings["TLS_KEY"]
    project.settings["ACME_DIRECTORY"] = "https://authority/acme/local/directory"

    async def is_served():
        with contextlib.suppress(httpx2.TransportError):
            async with https(project, root) as client:
                return (await client.get("/readyz")).is_success

    await project.up("authority")
    await project.compose("up", "--detach", "tls")
    await eventually(is_served, "a certificate from the authority", 90)
    await project.compose("kill", "authority")
    await project.compose("up", "--detach", "--force-recreate", "tls")
    await eventually(is_served, "the same certificate in a new container")
