"""A server's URL as people write it: with or without its `/v1`, its route, or a last slash."""

from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

_IS_SECURE = {"http": False, "ws": False, "https": True, "wss": True}
_LOOPBACK = ("localhost:", "127.0.0.1:", "[::1]:")
_ROUTES = ("/realtime", "/live/sessions", "/chat/completions", "/audio/transcriptions", "/audio/speech", "/v1/models")


def http_base(url: str) -> SplitResult:
    """The URL without its route. Raise `ValueError` for one that names no server."""
    text = url.strip()
    # For any other host, a wrong guess at the scheme would send a key in the clear.
    parts = urlsplit(f"http://{text}" if text.startswith(_LOOPBACK) and "@" not in text else text)
    if parts.scheme not in _IS_SECURE or not parts.hostname or parts.port == 0 or " " in text or not text.isprintable():
        raise ValueError("that is not the URL of a server")
    parts.hostname.encode("idna")  # What a resolver would otherwise raise later, for an empty or overlong label.
    path = parts.path.rstrip("/")
    for route in _ROUTES:
        path = path.removesuffix(route)
    return parts._replace(scheme="https" if _IS_SECURE[parts.scheme] else "http", path=path, fragment="")


def realtime_url(url: str, query: Mapping[str, object], route: str = "/v1/realtime") -> str:
    """The URL of a server's socket, with `query` added to its own."""
    parts = http_base(url)
    return parts._replace(
        scheme="wss" if parts.scheme == "https" else "ws",
        path=parts.path.removesuffix("/v1") + route,
        query=urlencode(dict(parse_qsl(parts.query)) | dict(query)),
    ).geturl()
