"""A minimum fraction of the page for the category that the user is reading."""

from collections.abc import Iterator, Sequence

import numpy as np

from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.reranking.page_builder import PageBuilder
from newsstand.retrieval.preference_search import PreferenceMatches

_PAGE_FRACTION = 0.4


def iter_with_category_minimum(
    rows: Sequence[int],
    page: PageBuilder,
    candidates: Candidates,
    matches: PreferenceMatches,
    personalization: float,
    request: FeedRequest,
) -> Iterator[int]:
    """Yield `rows` in order, but the next of `matches` whenever `page` has too few of them.

    The caller adds each row to `page` before it takes the next, so a duplicate does not count.
    The top-scored article always leads, and one that editors demoted is never moved up.
    """
    fraction = min(2 * personalization, 1) * _PAGE_FRACTION
    keys = candidates.catalogue.keys
    matching_rows = set(np.intersect1d(candidates.rows, matches.rows).tolist())
    promotable_rows = [
        row for row in rows if row in matching_rows and request.boosts.get(keys[row], 1) >= 1
    ]
    yielded_rows, initial_count = set[int](), len(page.items)
    by_category, by_order = (
        (row for row in source if row not in yielded_rows) for source in (promotable_rows, rows)
    )
    for _ in rows:
        added_items = page.items[initial_count:]
        match_count = sum(item.row in matching_rows for item in added_items)
        is_due = added_items and match_count + 0.5 <= fraction * (len(added_items) + 1)
        row = next(by_category, None) if is_due else None
        row = next(by_order) if row is None else row
        yielded_rows.add(row)
        yield row
