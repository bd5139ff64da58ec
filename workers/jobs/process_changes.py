"""Processing the store's change streams from a checkpoint, so that lost tasks lose no work.

`process_changes` may defer long replays, so that they delay no other user. `process_backlog` then
reads the same changes again in another process, and skips nothing.
"""

import time
from collections.abc import Collection
from typing import NamedTuple

from msgspec import structs

from indexer.repositories.job_state import CHECKPOINTS, Checkpoint, Position
from indexer.store import Store
from newsstand.data.partitions import Partition
from newsstand.models.generation import UNTRAINED_GENERATION_ID, Generation
from workers.jobs.encode_articles import encode_articles
from workers.jobs.update_users import update_users

_ARTICLE_BATCH_SIZE, _EVENT_BATCH_SIZE = 1000, 20_000
_HEARTBEAT_SECONDS = 5.0


class _BatchResult(NamedTuple):
    start: Checkpoint
    article_cursor: str
    positions: dict[Partition, Position]
    """After the batch, for the partitions that it covered."""
    has_more: bool
    has_deferred: bool

    def needs_saving(self) -> bool:
        """Return whether a cursor has moved, or a heartbeat is due."""
        return self.article_cursor != self.start.article_cursor or any(
            position.cursor != (old := self.start.get_position(partition)).cursor
            or abs(position.caught_up_at - old.caught_up_at) > _HEARTBEAT_SECONDS
            for partition, position in self.positions.items()
        )

    def advance_checkpoint(self, stored: Checkpoint, store: Store) -> Checkpoint:
        """Move only the cursors that are still at `start`, so that a stale worker moves none."""
        positions = stored.positions | {
            str(partition): position
            for partition, position in self.positions.items()
            if stored.get_position(partition).cursor == self.start.get_position(partition).cursor
        }
        if stored.article_cursor == self.start.article_cursor:
            stored = structs.replace(stored, article_cursor=self.article_cursor)
        stored = structs.replace(stored, positions=positions)
        times = (stored.get_position(partition).caught_up_at for partition in store.partitions)
        return structs.replace(stored, caught_up_at=min(times))


def process_changes(
    store: Store,
    generation: Generation,
    partitions: Collection[Partition] = (),
    *,
    may_defer: bool = False,
) -> bool:
    """Process one batch of the changes of `partitions`, by default all. Return if more are pending.

    Articles are processed with the first partition.
    """
    checkpoint = CHECKPOINTS.get(store, generation.id)
    if checkpoint is None and generation.id == UNTRAINED_GENERATION_ID:
        store.generations.create(UNTRAINED_GENERATION_ID, 0)
    start = structs.replace(checkpoint or Checkpoint(), backlog=None, deferral_count=0)
    result = _process_batch(store, generation, start, partitions or store.partitions, may_defer)

    def advance_checkpoint(stored: Checkpoint | None) -> Checkpoint:
        stored = result.advance_checkpoint(stored or start, store)
        return structs.replace(
            stored,
            backlog=stored.backlog or (start if result.has_deferred else None),
            deferral_count=stored.deferral_count + result.has_deferred,
        )

    if result.needs_saving():
        CHECKPOINTS.update(store, generation.id, advance_checkpoint)
    return result.has_more


def process_backlog(store: Store, generation: Generation) -> bool:
    """Process one batch of the backlog, if there is one. Return whether more are pending."""
    checkpoint = CHECKPOINTS.get(store, generation.id)
    if not (checkpoint and checkpoint.backlog):
        return False
    result = _process_batch(
        store, generation, checkpoint.backlog, store.partitions, may_defer=False
    )

    def advance_backlog(stored: Checkpoint | None) -> Checkpoint:
        stored = stored or Checkpoint()
        is_done = not result.has_more and stored.deferral_count == checkpoint.deferral_count
        if is_done or not stored.backlog:
            return structs.replace(stored, backlog=None)
        return structs.replace(stored, backlog=result.advance_checkpoint(stored.backlog, store))

    CHECKPOINTS.update(store, generation.id, advance_backlog)
    return result.has_more


def has_backlog(store: Store, generation_id: str) -> bool:
    """Return whether any deferred replay is outstanding."""
    checkpoint = CHECKPOINTS.get(store, generation_id)
    return bool(checkpoint and checkpoint.backlog)


def catch_up(store: Store, generation: Generation) -> None:
    """Process changes, deferred ones included, until none is pending."""
    for process_batch in process_changes, process_backlog:
        while process_batch(store, generation):
            pass


def _process_batch(
    store: Store,
    generation: Generation,
    start: Checkpoint,
    partitions: Collection[Partition],
    may_defer: bool,
) -> _BatchResult:
    start_time, article_cursor = time.time(), start.article_cursor
    has_more = has_deferred = False
    if any(partition.is_first for partition in partitions):
        articles = store.articles.get_changes(article_cursor, _ARTICLE_BATCH_SIZE)
        article_cursor, has_more = articles.cursor, articles.has_more
        if article_ids := {article.id for article in articles.items}:
            has_deferred = encode_articles(store, generation, article_ids, may_defer=may_defer)
    pages = store.events.get_user_changes(start.get_event_cursors(partitions), _EVENT_BATCH_SIZE)
    user_ids = {user_id for page in pages.values() for user_id in page.items}
    has_deferred |= update_users(store, generation, user_ids, may_defer=may_defer)
    has_more |= any(page.has_more for page in pages.values())
    positions = {
        partition: Position(
            page.cursor, start.get_position(partition).caught_up_at if has_more else start_time
        )
        for partition, page in pages.items()
    }
    return _BatchResult(start, article_cursor, positions, has_more, has_deferred)
