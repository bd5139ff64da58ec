"""The stored state of background jobs: checkpoints, last runs, dead letters and failures."""

import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct, field

from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.data.partitions import Partition
from newsstand.errors import NewsstandError


class CacheValidators(Struct, frozen=True, omit_defaults=True):
    """The HTTP validators for a conditional request."""

    etag: str = ""
    last_modified: str = ""


CACHE_VALIDATORS = DocumentCollection("feed-validators", CacheValidators, is_backed_up=False)


class Position(Struct, frozen=True):
    """One partition's cursor in the event stream. The first also covers the article stream."""

    cursor: str
    caught_up_at: float


class Checkpoint(Struct, frozen=True):
    """A generation's cursors in the store's change streams."""

    article_cursor: str = field(name="articles", default="")
    event_cursor: str = field(name="events", default="")
    """Where the partitions that are not in `positions` start."""
    caught_up_at: float = 0.0
    """Every record received before this timestamp has been processed, or is in `backlog`."""
    backlog: "Checkpoint | None" = None
    """The position from which changes must be processed again, because replays were deferred."""
    deferral_count: int = 0
    """Incremented by each deferral, so that a concurrent one prevents clearing `backlog`."""
    positions: dict[str, Position] = {}
    """By `str(partition)`."""

    def get_position(self, partition: Partition) -> Position:
        """Return the partition's position."""
        return self.positions.get(str(partition)) or Position(self.event_cursor, self.caught_up_at)

    def get_event_cursors(self, partitions: Iterable[Partition]) -> dict[Partition, str]:
        """Return the cursor of each of `partitions`."""
        return {partition: self.get_position(partition).cursor for partition in partitions}


CHECKPOINTS = DocumentCollection("progress", Checkpoint, is_backed_up=False)

STORY_CURSORS = DocumentCollection("story-cursor", str, is_backed_up=False)
"""Under the id "articles": the cursor before which every article has been linked to its story."""

COPY_RATES = DocumentCollection("copy-rate", float, is_backed_up=False)
"""Under the id "articles": `StoryClusterer.copy_rate` at that cursor."""

STATE_BUILDS = DocumentCollection("state-build", dict[str, float], is_backed_up=False)
"""By generation id and `str(partition)`: when the claim on each unbuilt partition expires."""


def get_processing_lag(store: Store, generation_id: str) -> float | None:
    """Return an upper bound on processing lag in seconds, or None before the first catch-up."""
    checkpoint = CHECKPOINTS.get(store, generation_id)
    checkpoint = checkpoint and (checkpoint.backlog or checkpoint)
    if not (checkpoint and checkpoint.caught_up_at):
        return None
    return abs(time.time() - checkpoint.caught_up_at)  # The clock may have been set back.


LAG_SAMPLES = DocumentCollection("lag_sample", float, is_backed_up=False)
"""A ring buffer of `get_processing_lag` by minute. A search engine indexes it for dashboards."""


class LastRun(Struct, frozen=True):
    """When a scheduled job last ran, and whether it must run again early."""

    time: float
    is_requested: bool = False
    is_unfinished: bool = False


LAST_RUNS = DocumentCollection("schedule", LastRun, is_backed_up=False)


class DeadLetter(Struct, frozen=True):
    """A record that made a job fail. It is retried when it changes, and in each new generation."""

    kind: str
    name: str
    """An article id, or `hash_user_id(user_id)`, since a user id must not survive an erasure."""
    error: str
    time: float


DEAD_LETTERS = DocumentCollection("set-aside", DeadLetter, is_backed_up=False)

JOB_ERROR_COUNTS = DocumentCollection("job_error_count", int, is_backed_up=False)
"""By job name. They are in the store because workers expose no metrics themselves."""


class Failure(Struct, frozen=True):
    """The latest failure of a job, or of a stage of a serving process."""

    time: float
    cause: str


FAILURES = DocumentCollection("failure", Failure, is_backed_up=False)


def get_run_failure_id(job: str) -> str:
    """Return the key in `FAILURES` of the training job's last run, if that failed."""
    return f"{job} run"


def describe_error(error: Exception) -> str:
    """Return a `Failure.cause`. The message of an unexpected error may contain a user id."""
    return str(error) if isinstance(error, NewsstandError) else type(error).__name__


def record_job_failure(store: Store, job: str, cause: str, *, is_run: bool = False) -> None:
    """Count a failure for the metrics, and store it for `doctor`.

    `is_run` marks the failure of a whole training run, and not of a check for whether one is due.
    """
    with suppress(NewsstandError):  # The store itself may be the cause.
        JOB_ERROR_COUNTS.update(store, job, lambda count: (count or 0) + 1)
        FAILURES.put(store, get_run_failure_id(job) if is_run else job, Failure(time.time(), cause))
