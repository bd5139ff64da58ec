"""CORS headers for the origins in `api.cors_origins`."""

from collections.abc import Collection

from flask import Flask, Response, request

_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, PUT",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "7200",
}


def allow_origins(app: Flask, origins: Collection[str]) -> None:
    """Allow cross-origin requests to `/v1/` from `origins`. If empty, no hook is installed."""
    allowed_origins = {origin.rstrip("/").lower() for origin in origins}

    def add_cors_headers(response: Response) -> Response:
        response.headers.add("Vary", "Origin")
        origin = request.environ.get("HTTP_ORIGIN")
        if origin in allowed_origins and request.path.startswith("/v1/"):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "Date, Retry-After, X-Request-Id"
            if request.method == "OPTIONS":
                response.headers.update(_PREFLIGHT_HEADERS)
        return response

    if allowed_origins:
        app.after_request(add_cors_headers)
