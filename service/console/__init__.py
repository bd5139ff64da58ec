"""The web console. See docs/console.md."""

from flask import Blueprint, Flask
from jinja2 import StrictUndefined

from service.console import (
    articles,
    audit,
    experiments,
    exposure,
    formatting,
    generations,
    overview,
    pages,
    preview,
    rules,
    sessions,
    surfaces,
    users,
)

_VIEW_MODULES = (
    sessions,
    overview,
    exposure,
    surfaces,
    articles,
    rules,
    preview,
    users,
    experiments,
    generations,
    audit,
)


def register_console(app: Flask) -> None:
    """Add the console's pages to `app`, under /console."""
    console = Blueprint("console", __name__, "static", template_folder="templates")
    console.before_request(sessions.require_session)
    console.after_request(pages.add_security_headers)
    console.register_error_handler(Exception, pages.handle_error)
    app.register_error_handler(404, pages.handle_unknown_path)
    for module in _VIEW_MODULES:
        console.register_blueprint(module.blueprint)
    app.jinja_env.filters |= formatting.TEMPLATE_FILTERS
    # An overlay, because other templates read optional keys as undefined.
    app.extensions["console_jinja_env"] = app.jinja_env.overlay(undefined=StrictUndefined)
    app.register_blueprint(console, url_prefix=pages.URL_PREFIX)
