import socket

import httpx2

from tests.support.processes import free_port


def test_the_probes_answer_beside_a_silent_connection_which_is_then_closed(deployment):
    deployment.start_redis()
    port = free_port()
    deployment.worker("--metrics-port", port).ready()
    with socket.create_connection(("127.0.0.1", port), timeout=30) as silent:
        statuses = [
            httpx2.request(method, f"http://127.0.0.1:{port}{path}", trust_env=False).status_code
            for method, path in [("GET", "/healthz"), ("HEAD", "/readyz"), ("GET", "/metrics?a=1"), ("GET", "/")]
        ]
        assert statuses == [200, 200, 200, 404]
        assert silent.recv(1) == b""
