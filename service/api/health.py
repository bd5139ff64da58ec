"""Health checks and metrics."""

from typing import Literal

from flask import Response
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from service.http.routing import RequestContext, Routes

routes = Routes("Operations")


class Health(Struct):
    """The status of a serving process, and its generation's id."""

    status: Literal["ok", "degraded"]
    generation: str


@routes.add("GET", "/healthz", needs_store=False)
def get_health(context: RequestContext) -> Health:
    """Return the process's status: `degraded` while the store or the model files are failing."""
    cache = context.container.cache
    is_healthy = cache.store_is_up and not cache.errors_by_step
    return Health("ok" if is_healthy else "degraded", cache.snapshot.generation.id)


@routes.add("GET", "/readyz", needs_store=False)
def get_readiness(context: RequestContext) -> Health:
    """Return the same status, or 503 until the process has read the store once.

    From then on it can serve feeds, or at least the fallback.
    """
    context.container.cache.require_ready()
    return get_health(context)


@routes.add("GET", "/metrics", "read", needs_store=False, media_type="text/plain")
def get_metrics(context: RequestContext) -> Response:
    """Return the Prometheus metrics, summed over this server's processes."""
    return Response(
        generate_latest(context.container.metrics), content_type=CONTENT_TYPE_PLAIN_0_0_4
    )
