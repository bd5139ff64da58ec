"""Index templates, scoring scripts and Kibana objects."""

import json
from functools import cache
from importlib import resources
from typing import Any

_PACKAGE_FILES = resources.files(__name__)


def load_template(name: str) -> dict[str, Any]:
    """Return the index template `name`."""
    return dict(json.loads((_PACKAGE_FILES / "templates" / f"{name}.json").read_bytes()))


@cache
def load_script(name: str) -> str:
    """Return the Painless source of `name`, which computes the inner product `x`.

    The shared suffix `score.painless` converts `x` to a valid score.
    """
    parts = (_PACKAGE_FILES / "scripts" / f"{part}.painless" for part in (name, "score"))
    return "".join(part.read_text("utf-8") for part in parts)
