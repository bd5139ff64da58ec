"""The demo's news site: the code that a publisher would write around the widget."""

import secrets
import time

from flask import Blueprint, Response, current_app, jsonify, redirect, render_template, request
from werkzeug.wrappers import Response as BaseResponse

from indexer.repositories.experiments import get_running_experiment
from newsstand.data.requests import RankingPolicy
from newsstand.timestamps import HOUR, format_time
from service.auth.authenticator import Principal
from service.console.pages import get_container
from service.console.sessions import open_session
from service.http.client_address import get_client_address

_USER_COOKIE = "newsstand_demo_reader"
_CONTENT_SECURITY_POLICY = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"
_MAX_USER_ID_ATTEMPTS = 100
_MAX_DISPLAYED_READS = 5

pages = Blueprint("demo", __name__, "static", "/demo/static", "templates")


@pages.get("/")
def show_front_page() -> BaseResponse:
    """Return the front page, for a new user if the cookie is missing. `?anew` resets the cookie."""
    if "anew" in request.args:
        response = redirect("/")
        response.delete_cookie(_USER_COOKIE)
        return response
    user_id = request.cookies.get(_USER_COOKIE) or _generate_user_id()
    response = Response(
        render_template(
            "front.html",
            user_id=user_id,
            has_simulated_articles=current_app.config["HAS_SIMULATED_ARTICLES"],
        )
    )
    response.set_cookie(_USER_COOKIE, user_id, httponly=True, samesite="Lax")
    response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
    return response


@pages.get("/demo/token")
def get_token() -> Response:
    """Return a user token. A publisher's server would request it from POST /v1/tokens."""
    user_id = request.cookies.get(_USER_COOKIE) or _generate_user_id()
    expires_at = time.time() + HOUR
    token = get_container().authenticator.create_user_token(
        _authenticate_admin(), user_id, expires_at
    )
    return jsonify(token=token, user_id=user_id, expires_at=format_time(expires_at))


@pages.get("/demo/reads")
def get_reads() -> Response:
    """Return the title and category of the articles that the user read last, the latest first."""
    store, user_id = get_container().store, request.cookies.get(_USER_COOKIE, "")
    events = store.events.get_by_user([user_id]).get(user_id, [])
    read_ids = dict.fromkeys(event.article_ids[0] for event in reversed(events) if event.is_read)
    articles = store.articles.get_many(read_ids)
    reads = [articles[id] for id in read_ids if id in articles][:_MAX_DISPLAYED_READS]
    return jsonify([{"title": article.title, "category": article.category} for article in reads])


@pages.get("/demo/console")
def open_console() -> BaseResponse:
    """Return a redirect to the console, with an admin session."""
    return open_session(_authenticate_admin())


def _authenticate_admin() -> Principal:
    return get_container().authenticator.authenticate(
        get_container().settings.admin_key, get_client_address
    )


def _generate_user_id() -> str:
    """Return a random user id, if possible one that the experiment assigns the default policy."""
    experiment = get_running_experiment(get_container().store)
    for _ in range(_MAX_USER_ID_ATTEMPTS):
        user_id = f"you-{secrets.token_hex(3)}"
        variant = experiment.get_variant(user_id) if experiment else None
        if variant is None or variant.policy == RankingPolicy():
            break
    return user_id
