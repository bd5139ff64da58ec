"""Settings of empty test stores, and their conversion to environment variables."""

import json
import secrets
from contextlib import contextmanager

import httpx
import pytest
from msgspec import structs

from newsstand.settings import Settings
from newsstand.settings.section import SettingsSection

cluster_only_in_soaks = pytest.mark.parametrize(
    "deployment", ["sqlite", pytest.param("opensearch", marks=pytest.mark.soak)], indirect=True
)
"""For slow tests whose behaviour does not depend on the store backend."""


@contextmanager
def create_cluster_settings(home, url, **store):
    """Yield settings with a unique index prefix, and delete its indices on exit."""
    prefix = f"test{secrets.token_hex(5)}"
    # A long timeout for loaded test hosts. The timeout tests override it.
    store = {"url": url, "prefix": prefix, "timeout_seconds": 20, "partitions": 2} | store
    try:
        yield Settings(home=str(home)).with_overrides({"store": store})
    finally:
        if index_names := list_index_names(url, prefix):
            httpx.delete(f"{url}/{','.join(index_names)}", timeout=60).raise_for_status()


def list_index_names(url, prefix):
    return sorted(httpx.get(f"{url}/{prefix}-*/_alias", timeout=60).raise_for_status().json())


def settings_to_environment(settings, default=None, prefix="NEWSSTAND"):
    """Return the NEWSSTAND_* variables for the values of `settings` that are not defaults."""
    variables = {}
    for name, value in structs.asdict(settings).items():
        variable, default_value = f"{prefix}_{name.upper()}", getattr(default or Settings(), name)
        if isinstance(value, SettingsSection):
            variables |= settings_to_environment(value, default_value, variable)
        elif value != default_value:
            variables[variable] = _format_value(value)
    return variables


def _format_value(value):
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)
