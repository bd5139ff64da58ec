"""Withdrawing and restoring articles."""

import time

from msgspec import Struct

from indexer.repositories.audit_log import record_action
from indexer.repositories.wordpress_state import UNPUBLISHED_TIMES
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.errors import NotFoundError
from newsstand.timestamps import format_time

_WORDPRESS_ACTOR = "WordPress"


class Withdrawal(Struct, frozen=True):
    """When, by whom and why an article was withdrawn."""

    time: str
    actor: str
    reason: str


WITHDRAWALS = DocumentCollection("withdrawal", Withdrawal)
"""By article id. An article that was imported as withdrawn has none."""


def set_withdrawn(
    store: Store, article_id: str, withdrawn: bool, actor: str, reason: str = ""
) -> bool:
    """Withdraw or restore an article, or replace its `reason`. Return whether that is a change."""
    article = store.articles.get_many([article_id]).get(article_id)
    if article is None:
        raise NotFoundError(f"There is no article {article_id!r}")
    if article.withdrawn:
        UNPUBLISHED_TIMES.delete(store, article_id)
    if article.withdrawn == withdrawn:
        stored = WITHDRAWALS.get(store, article_id)
        if not reason or (stored and stored.reason == reason):
            return False
    if withdrawn:
        record_action(store, actor, "withdraw", article_id=article_id, reason=reason or None)
        WITHDRAWALS.put(store, article_id, Withdrawal(format_time(time.time()), actor, reason))
        store.articles.set_withdrawn(article_id, True)
    else:
        record_action(store, actor, "restore", article_id=article_id)
        store.articles.set_withdrawn(article_id, False)
        WITHDRAWALS.delete(store, article_id)
    return True


def withdraw_unpublished(store: Store, article_id: str, valid_at: float | None) -> None:
    """Withdraw a public article whose post was not public at `valid_at`, by default now."""
    set_withdrawn(store, article_id, True, _WORDPRESS_ACTOR, "The post is no longer public")
    UNPUBLISHED_TIMES.put(store, article_id, valid_at or time.time())


def restore_republished(store: Store, article_id: str, valid_at: float) -> bool:
    """Undo an earlier `withdraw_unpublished`, unless an editor has withdrawn the article too."""
    unpublished_at = UNPUBLISHED_TIMES.get(store, article_id)
    if is_republished := unpublished_at is not None and unpublished_at < valid_at:
        set_withdrawn(store, article_id, False, _WORDPRESS_ACTOR)
    return is_republished
