"""Sign-in with an admin key, and CSRF checks. The cookie holds a random secret, never the key."""

import hmac
import re
import secrets
import time
from urllib.parse import urlsplit

from flask import Blueprint, g, redirect, request
from werkzeug import Response
from werkzeug.exceptions import Forbidden, Unauthorized
from werkzeug.urls import iri_to_uri

from indexer.repositories.api_keys import API_KEYS, CONSOLE_SESSIONS, ConsoleSession, hash_key
from newsstand.errors import StoreUnavailableError
from newsstand.timestamps import HOUR
from service.auth.authenticator import Principal
from service.console.pages import URL_PREFIX, get_container, redirect_to, render_page
from service.http.client_address import get_client_address

_COOKIE_NAME = "newsstand_console"
_SESSION_TTL_SECONDS = 12 * HOUR
_MAX_FORM_BYTES = 100_000
_NEXT_PATH_PATTERN = re.compile(rf"{URL_PREFIX}/[!-~]{{0,3000}}")
_PUBLIC_ENDPOINTS = ("console.static", "console.sessions.show_sign_in", "console.sessions.sign_in")

blueprint = Blueprint("sessions", __name__)


def require_session() -> Response | None:
    """Return a redirect to sign-in if the request has no valid session, otherwise None.

    A POST must be same-origin and carry the session's CSRF token. Sets `g.csrf_token`, and
    `g.operator`: the name of the key that signed in, for the audit log.
    """
    request.max_content_length = _MAX_FORM_BYTES
    is_post = request.method == "POST"
    if is_post and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise Forbidden("Cross-origin form submissions are rejected; submit it from the console")
    if request.endpoint in _PUBLIC_ENDPOINTS:
        return None
    secret = request.cookies.get(_COOKIE_NAME)
    if not secret or not (session := _load_session(secret)):
        # A POST is not replayed: signing in returns to the page that had the form.
        url = urlsplit((request.referrer or "") if is_post else request.url)
        next_path = f"{url.path}?{url.query}".removesuffix("?")
        return redirect_to("sessions.show_sign_in", next=iri_to_uri(next_path) or None)
    g.operator, g.csrf_token = session.operator, _compute_mac(secret, "form")
    submitted_token = request.form.get("token", "")
    if is_post and not hmac.compare_digest(submitted_token.encode(), g.csrf_token.encode()):
        raise Forbidden("token: missing or expired; go back, reload the form and submit it again")
    return None


@blueprint.get("/sign-in")
def show_sign_in() -> str:
    """Return the sign-in page."""
    return render_page("sign_in")


@blueprint.post("/sign-in")
def sign_in() -> Response | tuple[str, int]:
    """Open a session for the submitted `key`. Return a redirect, or the form with status 403."""
    try:
        principal = get_container().authenticator.authenticate(
            request.form.get("key", "").strip(), get_client_address
        )
    except Unauthorized:
        return render_page("sign_in", "That key is not valid."), 403
    if not principal.has_scope("admin"):
        return render_page("sign_in", "That key lacks the scope admin."), 403
    return open_session(principal)


@blueprint.post("/sign-out")
def sign_out() -> Response:
    """Delete the session and its cookie, and return a redirect to sign-in."""
    CONSOLE_SESSIONS.delete(get_container().store, hash_key(request.cookies[_COOKIE_NAME]))
    response = redirect_to("sessions.show_sign_in")
    response.delete_cookie(_COOKIE_NAME, URL_PREFIX)
    return response


def open_session(principal: Principal) -> Response:
    """Store a new session and delete expired ones. Return a redirect that sets the cookie.

    It leads to the query parameter `next` if that is a path of the console.
    """
    store, secret, now = get_container().store, secrets.token_urlsafe(32), time.time()
    for session_id, stored_session in CONSOLE_SESSIONS.get_many(store).items():
        if stored_session.expires_at <= now:
            CONSOLE_SESSIONS.delete(store, session_id)
    session = ConsoleSession(
        principal.name, _compute_mac(secret, principal.key_hash), now + _SESSION_TTL_SECONDS
    )
    CONSOLE_SESSIONS.put(store, hash_key(secret), session)
    next_path = request.args.get("next", "")
    is_console_path = _NEXT_PATH_PATTERN.fullmatch(next_path)
    response = redirect(next_path if is_console_path else f"{URL_PREFIX}/", 303)
    # Behind a TLS-terminating proxy, only the Origin header shows that the page uses https.
    is_secure = request.is_secure or (request.origin or "").startswith("https://")
    response.set_cookie(
        _COOKIE_NAME,
        secret,
        path=URL_PREFIX,
        secure=is_secure,
        httponly=True,
        samesite="Lax",
    )
    return response


def _load_session(secret: str) -> ConsoleSession | None:
    """Return the session, unless it is unknown or expired, or its key is no longer valid."""
    cache, admin_key = get_container().cache, get_container().settings.admin_key
    if not cache.store_is_up:
        raise StoreUnavailableError("The store is unavailable")
    session = CONSOLE_SESSIONS.get(cache.store, hash_key(secret))
    if session is None or session.expires_at <= time.time():
        return None
    api_keys = API_KEYS.get_many(cache.store)
    key_hashes = [key_hash for key_hash, key in api_keys.items() if not key.revoked_at]
    key_hashes += [hash_key(admin_key)] if admin_key else []
    valid_macs = (_compute_mac(secret, key_hash) for key_hash in key_hashes)
    return session if session.mac in valid_macs else None


def _compute_mac(secret: str, message: str) -> str:
    return hmac.new(secret.encode(), message.encode(), "sha256").hexdigest()
