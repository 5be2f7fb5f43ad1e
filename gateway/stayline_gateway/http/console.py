"""Serves the files of the browser console and of the widget."""

import hashlib
from functools import partial
from importlib.resources import files
from pathlib import PurePath

from fastapi import FastAPI, Request, Response

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGES = {"index.html": "/", "calls.html": "/calls", "agents.html": "/agents", "widget.js": "/widget.js"}
_HEADERS = {
    "cache-control": "no-cache",
    "x-content-type-options": "nosniff",
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
        "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
    ),
    # So that a page of any origin can import the modules. Its origin is checked when it opens a call.
    "access-control-allow-origin": "*",
    "cross-origin-resource-policy": "cross-origin",
}


def mount(app: FastAPI) -> None:
    for file in (files("stayline_gateway") / "console").iterdir():
        if media_type := _TYPES.get(PurePath(file.name).suffix):
            content = file.read_bytes()
            headers = _HEADERS | {"etag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
            path = _PAGES.get(file.name, f"/console/{file.name}")
            app.add_route(path, partial(_send, content, media_type, headers), ["GET"])


async def _send(content: bytes, media_type: str, headers: dict[str, str], http: Request) -> Response:
    """A site with the widget asks for these files on each of its pages, and mostly has them already."""
    if headers["etag"] in http.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)
