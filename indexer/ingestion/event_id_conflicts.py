"""Detection of different events that a log gives the same `event_id`."""

from collections.abc import Sequence

from msgspec import structs

from indexer.repositories.identities import Identity, get_identities
from indexer.store import Store
from newsstand.data.records import Event
from newsstand.data.schemas import compute_event_id
from newsstand.data.urls import get_url_key


def reassign_conflicting_ids(
    store: Store, events: Sequence[Event], resolved_events: Sequence[Event]
) -> list[Event]:
    """Return the `resolved_events` whose id belongs to a different stored event, with new ids.

    A new id depends on neither an imputed time nor a resolved URL, so it is the same whenever
    `events` are imported.
    """
    # An id that `compute_event_id` derived from an event starts with its time, and is unique.
    stored_events = store.events.get_many(
        {event.id for event in events if not event.id.startswith(f"{int(event.time):08x}")}
    )
    matches = [
        (event, resolved, stored)
        for event, resolved in zip(events, resolved_events, strict=True)
        if (stored := stored_events.get(event.id))
    ]
    identities = get_identities(
        store, {event.user_id for event, _, stored in matches if event.user_id != stored.user_id}
    )

    def is_same_event(event: Event, stored: Event) -> bool:
        is_same_user = event.user_id == stored.user_id or (
            identities.get(event.user_id, Identity()).merged_into == stored.user_id
        )
        return is_same_user and event.type == stored.type and _have_same_articles(event, stored)

    return [
        structs.replace(
            resolved, id=compute_event_id(event.type, event.user_id, event.article_ids, 0, event.id)
        )
        for event, resolved, stored in matches
        if not (is_same_event(resolved, stored) or is_same_event(event, stored))
    ]


def _have_same_articles(event: Event, other: Event) -> bool:
    return event.article_ids == other.article_ids or (
        [get_url_key(id) or id for id in event.article_ids]
        == [get_url_key(id) or id for id in other.article_ids]
    )
