"""These tests use the Docker engine that DOCKER_HOST names. It must publish its ports on this machine."""

import os

import aioice.ice
import pytest


@pytest.fixture(scope="session", autouse=True)
def engine():
    if not os.environ.get("DOCKER_HOST"):
        pytest.skip("DOCKER_HOST names no Docker engine: see `make test-docker`")


@pytest.fixture(autouse=True)
def webrtc_beyond_loopback(monkeypatch):
    monkeypatch.setattr(aioice.ice, "get_host_addresses", lambda use_ipv4, use_ipv6: ["0.0.0.0"])
