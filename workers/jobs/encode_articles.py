"""Encoding new and corrected articles."""

from collections.abc import Collection

from indexer.repositories.article_keys import index_next_batch
from indexer.repositories.event_matching import EventMatcher
from indexer.store import Store
from newsstand.models.encoding import compute_content_hash
from newsstand.models.generation import Generation
from workers.jobs.encodings import encode_batch, put_pending_encodings
from workers.jobs.update_users import update_users

_MAX_INLINE_USERS = 200


def encode_articles(
    store: Store, generation: Generation, article_ids: Collection[str], *, may_defer: bool = False
) -> bool:
    """Store each article's encoding, and replay the users of those that are new or changed.

    With `may_defer`, a long replay is skipped. Return whether it was: the encodings are then in
    use, but remain marked as pending for a later call.
    """
    articles = store.articles.get_many(article_ids)
    if urls_by_id := {id: item.url for id, item in articles.items() if item.url or "://" in id}:
        index_next_batch(store)  # Otherwise the next event with a URL would wait for it.
        EventMatcher(store).match_earlier_events(urls_by_id, is_live=True)
    stored = store.generations.get_encodings(generation.id, articles)
    unchanged_ids = {
        id
        for id, encoding in stored.items()
        if encoding.content_hash == compute_content_hash(articles[id])
    }
    # Rewritten because the search backend filters on the times and flags stored with them.
    store.generations.put_encodings(
        generation.id, [(articles[id], stored[id]) for id in unchanged_ids], generation.projection
    )

    if changed_ids := [id for id in articles if id not in unchanged_ids]:
        encoded = encode_batch(store, generation, (articles[id] for id in changed_ids))
        put_pending_encodings(store, generation, encoded)
        user_ids = store.events.get_users_by_article(changed_ids)
        if (may_defer and len(user_ids) > _MAX_INLINE_USERS) or update_users(
            store, generation, user_ids, replay=True, may_defer=may_defer
        ):
            return True
        store.generations.put_encodings(generation.id, encoded, generation.projection)
    return False
