"""Failure isolation: a record that makes a job fail is dead-lettered and blocks no others."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from indexer.repositories.identities import hash_user_id
from indexer.repositories.job_state import DEAD_LETTERS, DeadLetter
from indexer.store import Store
from newsstand.errors import NewsstandError

T = TypeVar("T")

logger = logging.getLogger(__name__)


def run_with_bisection(
    store: Store, kind: str, ids: Sequence[str], process_batch: Callable[[Sequence[str]], T]
) -> list[T]:
    """Run `process_batch` on `ids`, bisecting on failure and dead-lettering each failing id.

    Return the result of each successful sub-batch.
    """
    if not ids:
        return []
    try:
        result = process_batch(ids)
    except (NewsstandError, OSError, MemoryError, ImportError):
        raise  # A failure of the store, model or host is not specific to a record.
    except Exception as error:  # Logged below, and counted by the `set_aside_records` metric.
        if len(ids) > 1:
            halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
            return [
                result
                for half in halves
                for result in run_with_bisection(store, kind, half, process_batch)
            ]
        name = hash_user_id(ids[0]) if kind == "reader" else ids[0]
        logger.exception("Dead-lettered %s %r", kind, name)
        dead_letter = DeadLetter(kind, name, f"{type(error).__name__}: {error}"[:300], time.time())
        DEAD_LETTERS.put(store, _get_dead_letter_id(kind, ids[0]), dead_letter)
        return []
    # Dead letters are few, so listing them is cheaper than looking up every id.
    if dead_letter_ids := DEAD_LETTERS.get_many(store).keys():
        for resolved_id in dead_letter_ids & {_get_dead_letter_id(kind, id) for id in ids}:
            DEAD_LETTERS.delete(store, resolved_id)
    return [result]


def _get_dead_letter_id(kind: str, id: str) -> str:
    return f"{kind}-{hash_user_id(id)}"
