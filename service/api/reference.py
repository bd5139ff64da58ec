"""The API reference: the OpenAPI document, and Swagger UI from the package flask-swagger-ui."""

from importlib.resources import files
from typing import Any

from flask import Blueprint, Response, current_app

from service.http.openapi import build_openapi_document
from service.http.routing import RequestContext, Routes

routes = Routes("Operations")

# The package's own page has an inline script, so only its static files are used.
blueprint = Blueprint("reference", __name__, "static", url_prefix="/docs")
blueprint.register_blueprint(
    Blueprint("swagger_ui", __name__, str(files("flask_swagger_ui") / "dist"), "/swagger-ui")
)

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)


@routes.add("GET", "/openapi.json", needs_store=False)
def get_openapi(context: RequestContext) -> dict[str, Any]:
    """Return this API's OpenAPI 3.1 document."""
    return build_openapi_document(current_app.extensions["routes"])


@routes.add("GET", "/docs", needs_store=False, media_type="text/html")
def get_docs(context: RequestContext) -> Response:
    """Return this reference."""
    with blueprint.open_resource("static/index.html") as page:
        headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
        return Response(page.read(), headers=headers, mimetype="text/html")
