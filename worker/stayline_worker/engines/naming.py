"""The name under which a worker offers a model. Workers of one name take over each other's calls."""

import re
from pathlib import Path


def model_name(model: str) -> str:
    """A Hub name as it is, and a folder by its last part."""
    name = Path(model).name if model.startswith(("/", "~", ".")) else model
    return re.sub(r"[^\w.:/@+-]+", "-", name)[:200]
