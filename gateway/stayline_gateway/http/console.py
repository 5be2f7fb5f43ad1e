"""Serves the browser console's files."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import FastAPI, Response

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "cache-control": "no-cache",
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    # So that a page of any origin can import the modules. What it may then connect to is checked at the socket.
    "access-control-allow-origin": "*",
}


def mount(app: FastAPI) -> None:
    for file in (files("stayline_gateway") / "console").iterdir():
        if media_type := _TYPES.get(PurePath(file.name).suffix):
            _serve(app, "/" if file.name == "index.html" else f"/console/{file.name}", file.read_bytes(), media_type)


def _serve(app: FastAPI, path: str, content: bytes, media_type: str) -> None:
    async def page(_: object) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    app.add_route(path, page)
