"""The routes of a user's preferences."""

from werkzeug.exceptions import Forbidden

from indexer.repositories import preferences
from indexer.repositories.identities import resolve_user_id
from newsstand.data.preferences import Preferences, PreferencesInput
from service.http.routing import RequestContext, Routes

routes = Routes("Users")

_PATH = "/v1/users/{id}/preferences"


@routes.add("GET", _PATH, "read", "events", allows_user_token=True)
def get_preferences(context: RequestContext, id: str) -> Preferences:
    """Return what a user follows and mutes, and their interests."""
    _authorize_user(context, id)
    return preferences.get_preferences(context.container.store, id)


@routes.add("PUT", _PATH, "events", allows_user_token=True)
def put_preferences(context: RequestContext, id: str, body: PreferencesInput) -> Preferences:
    """Replace a user's preferences, and return them. They apply from the next request on."""
    _authorize_user(context, id)
    record = body.to_record()
    preferences.put_preferences(context.container.store, id, record)
    return record


def _authorize_user(context: RequestContext, user_id: str) -> None:
    principal = context.principal
    principal.authorize_user_id(user_id)
    if not principal.follows_merge and resolve_user_id(context.container.store, user_id) != user_id:
        raise Forbidden("This token predates the user's merge; get another from POST /v1/tokens")
