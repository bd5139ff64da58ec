"""Loading the user of a request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from indexer.repositories.identities import Identity, load_users, resolve_user_id
from indexer.store.interfaces import EMPTY_USER, StoredUser
from newsstand.catalogue import Catalogue
from newsstand.data.preferences import NO_PREFERENCES, Preferences
from newsstand.data.records import Article, Event
from newsstand.data.requests import RankingPolicy
from newsstand.errors import StoreUnavailableError
from newsstand.models.generation import Generation
from newsstand.users.context import UserContext
from newsstand.users.state import UserState, apply_events
from service.cache.serving_cache import ServingCache


@dataclass(slots=True)
class RequestUser:
    """A user's state, ranking policy and experiment assignment within one request."""

    user_id: str
    """The account's id, if the requested id was merged into one. Empty if nothing may be stored."""
    context: UserContext
    is_fallback: bool = False
    """Whether the user's history is unavailable, or ranking with it failed."""
    policy: RankingPolicy = field(default_factory=RankingPolicy)
    experiment: str = ""
    variant: str = ""
    preferences: Preferences = NO_PREFERENCES


class Account(NamedTuple):
    """What the store holds for a requested user id."""

    user_id: str
    stored: StoredUser
    identity: Identity

    def to_request_user(self, generation: Generation) -> RequestUser:
        """Return the user, with their state decoded."""
        context = UserContext.from_store(generation, self.stored.state, self.stored.pending_events)
        return RequestUser(self.user_id, context, preferences=self.identity.preferences)


_NO_ACCOUNT = Account("", EMPTY_USER, Identity())


def load_accounts(
    cache: ServingCache, generation: Generation, user_ids: Sequence[str], *, follows_merge: bool
) -> dict[str, Account]:
    """Return the accounts by requested id, from one store read; none while the store is down.

    Merged ids take a second read. Unless `follows_merge`, such an id is instead a user with no
    history, for whom nothing is stored.
    """
    if not cache.store_is_up:
        return {}
    try:
        users = load_users(cache.store, generation.id, user_ids)
        account_ids = {id: identity.merged_into or id for id, (_, identity) in users.items()}
        if follows_merge and (unread_ids := {*account_ids.values()}.difference(users)):
            users |= load_users(cache.store, generation.id, unread_ids)
    except StoreUnavailableError:
        cache.store_is_up = False  # Other requests skip the store until it responds again.
        return {}
    return {
        id: Account(account_id, *users[account_id])
        if follows_merge or account_id == id
        else _NO_ACCOUNT
        for id, account_id in account_ids.items()
    }


def is_merged(cache: ServingCache, user_id: str) -> bool:
    """Return whether `user_id` was merged into an account; False while the store is down."""
    if cache.store_is_up:
        try:
            return resolve_user_id(cache.store, user_id) != user_id
        except StoreUnavailableError:
            cache.store_is_up = False
    return False


def build_anonymous_user(
    catalogue: Catalogue,
    recent_ids: Sequence[str],
    now: float,
    is_hidden: Callable[[Article], bool] = lambda _: False,
) -> RequestUser:
    """Return a user who has read only `recent_ids`, the latest last. Nothing is stored.

    Unknown and hidden ids are ignored alike, so that the feed cannot confirm a guessed id.
    """
    rows = {
        id: row
        for id in recent_ids
        if (row := catalogue.find_row(id)) is not None and not is_hidden(catalogue.articles[row])
    }
    recent_ids = [id for id in recent_ids if id in rows]
    state = UserState()
    events = [
        Event(str(index), "view", "", now - len(recent_ids) + index, (id,))
        for index, id in enumerate(recent_ids)
    ]
    articles = {id: catalogue.articles[row] for id, row in rows.items()}
    encodings = {
        id: catalogue.get_row_encoding(row)
        for id, row in rows.items()
        if catalogue.columns["inverse_norm"][row]
    }
    apply_events(catalogue.generation, [(state, events)], articles, encodings)
    return RequestUser("", UserContext(catalogue.generation, state))
