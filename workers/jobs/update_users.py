"""Applying new events to user states."""

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import msgspec

from indexer.store import StateUpdate, Store, StoredUser
from newsstand.data.records import Event, event_sort_key
from newsstand.errors import StoreUnavailableError
from newsstand.models.generation import Generation
from newsstand.numeric.gc_control import disable_gc
from newsstand.users.state import UserState, apply_events, get_event_cost, unpack_state
from workers.jobs.dead_letters import run_with_bisection
from workers.jobs.encodings import get_current_encodings

# A larger batch of users shares more article and page reads. These limits bound its memory.
_INITIAL_BATCH_SIZE, _MAX_BATCH_SIZE, _EVENTS_PER_BATCH = 2000, 8000, 50_000
_MAX_ATTEMPTS = 20

MAX_INLINE_COST = 2000
"""With `may_defer`, the total `get_event_cost` of the replays in one batch of users."""


class _BatchResult(NamedTuple):
    event_count: int
    has_deferred: bool


def update_users(
    store: Store,
    generation: Generation,
    user_ids: Collection[str],
    *,
    replay: bool = False,
    may_defer: bool = False,
) -> bool:
    """Apply pending events; with `replay`, rebuild existing states from their full history.

    With `may_defer`, users whose update would delay the others are skipped. Return whether any
    was. Writes are compare-and-swap, so repeated, late or concurrent calls are safe.
    """
    sorted_ids = sorted(user_ids)
    update_batch = partial(_update_batch, store, generation, replay, may_defer)
    user_count, event_count, batch_size, has_deferred = 0, 0, _INITIAL_BATCH_SIZE, False
    while batch := sorted_ids[user_count : user_count + batch_size]:
        for result in run_with_bisection(store, "reader", batch, update_batch):
            event_count += result.event_count
            has_deferred |= result.has_deferred
        user_count += batch_size
        batch_size = min(
            math.ceil(_EVENTS_PER_BATCH * user_count / max(event_count, 1)), _MAX_BATCH_SIZE
        )
    return has_deferred


@disable_gc()
def _update_batch(
    store: Store, generation: Generation, replay: bool, may_defer: bool, user_ids: Sequence[str]
) -> _BatchResult:
    """Update the users, retrying those whose writes conflict."""
    event_count, has_deferred = 0, False
    for attempt in range(_MAX_ATTEMPTS):
        if replay and attempt > 1:
            _mark_stale(store, generation, user_ids)
        stored = store.users.load_states(generation.id, user_ids)
        pending_users = {
            id: user
            for id, user in stored.items()
            if (user.state if replay else user.pending_events)
        }
        inputs = _get_states_and_events(store, generation, pending_users, replay, may_defer)
        has_deferred |= may_defer and len(inputs) < len(pending_users)
        if not inputs:
            return _BatchResult(event_count, has_deferred)
        article_ids_by_user = {
            id: {event.article_ids[0] for event in events if event.is_feedback}
            for id, (_, events) in inputs.items()
        }
        articles = store.articles.get_many(set().union(*article_ids_by_user.values()))
        encodings = get_current_encodings(store, generation, articles)
        apply_events(generation, list(inputs.values()), articles, encodings)
        event_count += sum(len(events) for _, events in inputs.values())
        updates = [
            StateUpdate(id, state.pack(), pending_users[id].version_token, state.profile.read_count)
            for id, (state, _) in inputs.items()
        ]
        user_ids = store.users.put_states(generation.id, updates)
        # A change to an article replays only existing states, so check new states for a race.
        if new_user_article_ids := {
            id: article_ids_by_user[id] for id in inputs if pending_users[id].state is None
        }:
            latest_articles = store.articles.get_many(set().union(*new_user_article_ids.values()))
            changed_ids = {
                id for id, article in latest_articles.items() if article != articles.get(id)
            }
            update_users(
                store,
                generation,
                [id for id in new_user_article_ids if new_user_article_ids[id] & changed_ids],
                replay=True,
            )
        if not user_ids:
            return _BatchResult(event_count, has_deferred)
    raise StoreUnavailableError(
        f"User state writes conflicted {_MAX_ATTEMPTS} times; the job will retry"
    )


def _mark_stale(store: Store, generation: Generation, user_ids: Sequence[str]) -> None:
    """Stop incremental updates, which would conflict with every replay of an active user."""
    updates = []
    for id, user in store.users.load_states(generation.id, user_ids).items():
        if user.state and (state := _unpack_if_valid(user.state)) and not state.is_stale:
            state.is_stale = True
            for event in sorted(user.pending_events, key=event_sort_key):
                state.profile.apply_event(event, generation.history_start)
            updates.append(
                StateUpdate(id, state.pack(), user.version_token, state.profile.read_count)
            )
    store.users.put_states(generation.id, updates)


def _get_states_and_events(
    store: Store,
    generation: Generation,
    users: Mapping[str, StoredUser],
    replay: bool,
    may_defer: bool,
) -> dict[str, tuple[UserState, list[Event]]]:
    """Return each user's initial state and events to apply. A late event forces a full replay."""
    inputs, replay_costs = {}, {}
    budget = MAX_INLINE_COST if may_defer else math.inf
    for id, user in users.items():
        state, cost = _unpack_if_valid(user.state), sum(map(get_event_cost, user.pending_events))
        if replay or not (state and state.can_append(user.pending_events)):
            replay_costs[id] = cost + (state.replay_cost if state else 0)
        elif cost <= budget:
            inputs[id] = state, sorted(user.pending_events, key=event_sort_key)
    cheapest_first = sorted(replay_costs, key=replay_costs.__getitem__)
    total_costs = accumulate(map(replay_costs.__getitem__, cheapest_first))
    replay_ids = []
    for id in cheapest_first[: bisect_right(list(total_costs), budget)]:
        if users[id].state is None:  # The pending events are then the whole history.
            inputs[id] = UserState(), sorted(users[id].pending_events, key=event_sort_key)
        else:
            replay_ids.append(id)
    if replay_ids:
        histories = store.events.get_by_user(replay_ids)
        # Events newer than the first read's version token are left to the next update.
        for id, reloaded_user in store.users.load_states(generation.id, replay_ids).items():
            newer_ids = {event.id for event in reloaded_user.pending_events} - {
                event.id for event in users[id].pending_events
            }
            inputs[id] = (
                UserState(),
                [event for event in histories.get(id, ()) if event.id not in newer_ids],
            )
    return inputs


def _unpack_if_valid(packed: bytes | None) -> UserState | None:
    try:
        return unpack_state(packed)
    except msgspec.DecodeError:
        return None
