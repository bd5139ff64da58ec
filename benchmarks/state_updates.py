"""User state updates: in batches, against one event at a time."""

import random
import secrets
import time
from collections import deque
from collections.abc import Iterator
from statistics import fmean

from msgspec import structs

from benchmarks.sample import Sample
from newsstand.data.records import Event
from newsstand.timestamps import HOUR, MILLISECOND
from workers.jobs.process_changes import catch_up
from workers.jobs.update_users import update_users

BATCHED_EVENT_COUNT, SINGLE_EVENT_COUNT, WARM_UP_COUNT = 20_000, 1000, 100


def measure_state_updates(sample: Sample) -> Iterator[str]:
    """Yield the batched and single-event update rates for each traffic pattern."""
    store, rng, article_ids = (
        sample.context.store,
        random.Random(0),
        sample.article_ids[-2000:],
    )
    _, end = store.events.get_time_range()

    def make_clicks(clicks_per_user: int) -> list[Event]:
        user_ids = rng.choices(
            sample.user_ids, k=(BATCHED_EVENT_COUNT + SINGLE_EVENT_COUNT) // clicks_per_user
        )
        return [
            Event("", "click", id, 0, (rng.choice(article_ids),))
            for id in user_ids
            for _ in range(clicks_per_user)
        ]

    histories = store.events.get_by_user(sample.user_ids[: BATCHED_EVENT_COUNT // 5]).values()
    id_prefix = secrets.token_hex(4)
    history_events = [
        structs.replace(event, user_id=id_prefix + event.user_id)
        for history in histories
        for event in history
    ]
    for name, events in {
        "whole histories, as after an import or a retrain": history_events[
            : BATCHED_EVENT_COUNT + SINGLE_EVENT_COUNT
        ],
        "the log's own traffic": list(
            deque(store.events.scan(end - 6 * HOUR), BATCHED_EVENT_COUNT + SINGLE_EVENT_COUNT)
        ),
        "four clicks per visit": make_clicks(4),
        "one click per visit": make_clicks(1),
    }.items():
        yield f"{name}: {_compare_update_rates(sample, events)}"


def _compare_update_rates(sample: Sample, events: list[Event]) -> str:
    """Replay `events` with new ids, at times after the store's latest event."""
    store, generation = sample.context.store, sample.snapshot.generation
    _, end = store.events.get_time_range()
    events = [
        structs.replace(
            event, id=secrets.token_hex(16), time=end + index * MILLISECOND, received_at=time.time()
        )
        for index, event in enumerate(events, 1)
    ]
    catch_up(store, generation)
    seconds = []
    for event in events[:SINGLE_EVENT_COUNT]:
        store.events.add_many([event])
        start_time = time.perf_counter()
        update_users(store, generation, [event.user_id])
        seconds.append(time.perf_counter() - start_time)
    single_rate = 1 / fmean(seconds[WARM_UP_COUNT:])

    catch_up(store, generation)
    added_count = store.events.add_many(events[SINGLE_EVENT_COUNT:])
    start_time = time.perf_counter()
    catch_up(store, generation)
    batched_rate = added_count / (time.perf_counter() - start_time)
    return (
        f"{batched_rate:,.0f} events/s, one at a time {single_rate:,.0f}/s, "
        f"ratio {batched_rate / single_rate:.1f}"
    )
