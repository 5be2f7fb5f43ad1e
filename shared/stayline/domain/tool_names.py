"""How a model is shown a function that has a namespace, or is on a tool server."""

import re


def qualified(namespace: str | None, name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{namespace}__{name}") if namespace else name
