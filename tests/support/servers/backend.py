"""A scripted OpenAI-compatible server, for what no real one does on demand. Its replies are shaped like vLLM's."""

import contextlib
import json
import os
import select
import sys
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stayline_worker.llm.remote.model import TRIAL_QUESTION
from tests.support.serving import InBackground

# In a script: keep the connection open and say nothing more, until the client leaves.
HANG = object()
DONE = b"data: [DONE]\n\n"


def event(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n".encode()


def delta(finish_reason=None, top=None, **fields):
    choice = {"index": 0, "delta": fields, "logprobs": None, "finish_reason": finish_reason}
    return event({"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice], **(top or {})})


def usage(read, written):
    return event({"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}})


def says(*pieces, finish_reason="stop"):
    return [
        delta(role="assistant", content=""),
        *(delta(content=piece) for piece in pieces),
        delta(finish_reason),
        DONE,
    ]


def calls(**arguments):
    functions = [{"name": name, "arguments": json.dumps(given)} for name, given in arguments.items()]
    fragments = [delta(tool_calls=[{"index": index, "function": function}]) for index, function in enumerate(functions)]
    return [*fragments, delta("tool_calls"), DONE]


@dataclass
class Plain:
    """A reply that is not a stream."""

    status: int
    body: bytes | dict
    headers: dict = field(default_factory=dict)


def failure(status, message="It broke.", kind="InternalServerError", **headers):
    return Plain(status, {"error": {"message": message, "type": kind, "param": None, "code": status}}, headers)


class Backend(InBackground, ThreadingHTTPServer):
    """A request takes the next of `replies`: a `Plain`, a list of writes, or a function of its body giving one."""

    daemon_threads = True

    def __init__(self, port=0, default=None):
        """A client that is already trying the `port` needs the `default` reply from the start."""
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model = {"id": "scripted/chat", "owned_by": "someone"}
        self.key = None
        self.base = "/v1"
        self.default = default or says("Hello.")
        # The reply to a starting worker's own question, which is not among `requests`. If None, it is like any other.
        self.trial = says("51")
        # For a route that stands beside /v1, a function of the body that gives the JSON of the answer.
        self.beside = {}
        self.reset()

    def reset(self):
        self.replies, self.requests, self.headers, self.abandoned = [], [], [], 0


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path.startswith((f"{self.server.base}/models", "/health")):
            self._answer(Plain(200, {"object": "list", "data": [self.server.model]}))
        elif self.path in ("/api/ps", "/props"):
            self._beside(None)
        else:
            self._scripted(self.path)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path in ("/tokenize", "/apply-template", "/api/show"):
            self._beside(json.loads(body))
        elif self.server.trial and TRIAL_QUESTION.encode() in body:
            self._answer(self.server.trial)
        else:
            self._scripted(json.loads(body) if "json" in self.headers["content-type"] else body)

    def _beside(self, body):
        route = self.server.beside.get(self.path)
        answer = route(body) if route else failure(404)
        self._answer(answer if isinstance(answer, Plain) else Plain(200, answer))

    def _scripted(self, asked):
        server = self.server
        server.last_path = self.path
        server.requests.append(asked)
        server.headers.append(self.headers)
        reply = server.replies.pop(0) if server.replies else server.default
        self._answer(reply(asked) if callable(reply) else reply)

    def _answer(self, reply):
        key = self.server.key
        if key and self.path.startswith("/v1") and self.headers["authorization"] != f"Bearer {key}":
            reply = Plain(401, {"error": "Unauthorized"})
        if isinstance(reply, Plain):
            is_json = isinstance(reply.body, dict)
            headers = {"content-type": "application/json" if is_json else "application/octet-stream"} | reply.headers
            status, writes = reply.status, [json.dumps(reply.body).encode() if is_json else reply.body]
        else:
            status, headers, writes = 200, {"content-type": "text/event-stream"}, reply
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for write in writes:
                if write is HANG:
                    select.select([self.connection], [], [])
                    break
                self.wfile.write(write)
        # A client that left before the hang, so that a write failed, has also abandoned the reply.
        self.server.abandoned += any(write is HANG for write in writes)


def pose_as_vllm():
    """What `vllm serve` is to `stayline up`. It answers with its own arguments and process id."""
    backend = Backend(int(sys.argv[sys.argv.index("--port") + 1]))
    backend.key, backend.model = os.environ["VLLM_API_KEY"], {"id": sys.argv[2], "owned_by": "vllm"}
    backend.default = says(json.dumps({"arguments": sys.argv[1:], "pid": os.getpid()}))
    backend.serve_forever()
