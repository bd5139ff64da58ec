"""`newsstand kibana`."""

import ssl
from typing import TYPE_CHECKING

import click

from newsstand.errors import InvalidInputError, NewsstandError
from service.cli.options import load_configured_settings

if TYPE_CHECKING:
    import httpx

    from newsstand.settings.deployment import StoreSettings


@click.group("kibana")
def kibana_group() -> None:
    """Inspect a cluster in Kibana."""


@kibana_group.command("install")
@click.option(
    "--url",
    default="http://localhost:5601",
    show_default=True,
    help="Kibana's URL. End it with /s/NAME to install into a space.",
)
def install_saved_objects(url: str) -> None:
    """Load data views, charts, saved searches and a dashboard, replacing those loaded before.

    Authenticates with the store's API key, or its user and password.
    """

    store_settings, url = load_configured_settings().store, url.rstrip("/")
    if not store_settings.url:
        raise InvalidInputError(
            "Kibana requires a cluster, but the store is embedded; set store.url"
        )
    response = _import_objects(url, store_settings)
    if not response.is_success or "json" not in response.headers.get("content-type", ""):
        raise NewsstandError(
            f"Kibana returned status {response.status_code}; check --url, and that the store's "
            "credentials may manage saved objects"
        )
    result = response.json()
    if not result.get("success"):
        failures = (f"{item['id']}: {item['error']['type']}" for item in result.get("errors", ()))
        raise NewsstandError(f"Kibana rejected objects ({', '.join(failures)}); see its log")
    click.echo(f"Loaded {result['successCount']} objects.")
    click.echo(f"{url}/app/dashboards#/view/{store_settings.prefix}-overview")


def _import_objects(url: str, store_settings: "StoreSettings") -> "httpx.Response":
    import httpx

    from es_mappings.kibana import render_kibana_objects

    auth_header = (
        {"authorization": f"ApiKey {store_settings.api_key}"} if store_settings.api_key else {}
    )
    ssl_context = ssl.create_default_context()
    if store_settings.ca_file:
        ssl_context.load_verify_locations(store_settings.ca_file)
    try:
        return httpx.post(
            f"{url}/api/saved_objects/_import?overwrite=true",
            files={
                "file": ("newsstand.ndjson", render_kibana_objects(store_settings.prefix).encode())
            },
            headers={"kbn-xsrf": "true", **auth_header},
            auth=(store_settings.user, store_settings.password)
            if store_settings.user and not auth_header
            else None,
            verify=ssl_context,
            timeout=store_settings.batch_timeout_seconds,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NewsstandError(f"Kibana did not respond ({error}); check --url") from error
