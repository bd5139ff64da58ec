"""The Flask application: the API, the console and the widget's static files."""

from flask import Flask

from service import widget
from service.api import (
    articles,
    experiments,
    feeds,
    health,
    pages,
    preferences,
    reference,
    rules,
    stories,
    users,
)
from service.console import register_console
from service.container import ServiceContainer
from service.http.concurrency_limiter import ConcurrencyLimiter
from service.http.cors import allow_origins
from service.http.middleware import register_middleware
from service.http.problems import handle_error
from service.http.routing import IdConverter, add_routes


def create_app(container: ServiceContainer) -> Flask:
    """Return the application, whose routes use the services in `container`."""
    settings = container.settings
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = settings.api.max_body_bytes
    app.url_map.converters["id"] = IdConverter
    app.url_map.merge_slashes = False
    app.extensions |= {
        "container": container,
        "routes": [],
        "concurrency_limiter": ConcurrencyLimiter(container.cache, settings.store.timeout_seconds),
    }
    app.register_error_handler(Exception, handle_error)
    register_middleware(app, container)
    allow_origins(app, settings.api.cors_origins)
    modules = feeds, pages, stories, articles, users, preferences, rules, experiments
    for module in *modules, health, reference:
        add_routes(app, module.routes)
    register_console(app)
    app.register_blueprint(reference.blueprint)
    app.register_blueprint(widget.blueprint)
    return app
