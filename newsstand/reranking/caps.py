"""Editorial caps: the most articles of one page that may have a label, or match a selector."""

import math
from collections import Counter

from newsstand.catalogue import CandidatePool, Catalogue
from newsstand.data.requests import Caps
from newsstand.data.selectors import Label, Selector, get_labels


class CapCounter:
    """Counts the articles of one page against `caps`."""

    def __init__(self, catalogue: Catalogue, caps: Caps) -> None:
        self._catalogue, self._caps = catalogue, caps
        self._selectors = [key for key in caps if isinstance(key, Selector)]
        self._counts: Counter[Label | Selector] = Counter()
        self._full_labels: set[Label] = set()
        self._full_selectors: list[Selector] = []

    def is_capped(self, row: int) -> bool:
        """Return whether adding `row` would exceed a cap."""
        if not (self._full_labels or self._full_selectors):
            return False
        labels = get_labels(self._catalogue.articles[row])
        return not self._full_labels.isdisjoint(labels) or any(
            selector.matches(labels) for selector in self._full_selectors
        )

    def add(self, row: int) -> None:
        """Count `row` as an article of the page."""
        labels = {label for label in get_labels(self._catalogue.articles[row]) if label[1]}
        for label in labels:
            self._counts[label] += 1
            if self._counts[label] >= self._caps.get(
                label, self._caps.get((label[0], "*"), math.inf)
            ):
                self._full_labels.add(label)
        for selector in self._selectors:
            if selector.matches(labels):
                self._counts[selector] += 1
                if self._counts[selector] == self._caps[selector]:
                    self._full_selectors.append(selector)


def get_cap_key(selector: Selector) -> Label | Selector:
    """Return the key in `Caps`: a label if possible, since its cap overrides that of "*"."""
    return selector if selector.is_negated or len(selector.values) > 1 else selector.labels[0]


def relax_section_caps(caps: Caps, pool: CandidatePool, limit: int) -> Caps:
    """Return `caps`, raised so that the labels that select a section can fill its page."""
    if not (caps and pool.filters.selectors):
        return caps
    relaxed_caps = dict(caps)
    for name in {key[0] for key in caps if not isinstance(key, Selector)}:
        values = _get_selected_values(pool, name)
        if len(values) == 1:
            relaxed_caps[name, values.pop()] = limit
        elif (name, "*") in caps and values:
            relaxed_caps[name, "*"] = max(caps[name, "*"], math.ceil(limit / len(values)))
    # A section may also be selected by a tag or an attribute.
    if ("category", "*") in caps and _has_one_category(pool if len(pool) else pool.backfill_pool):
        relaxed_caps["category", "*"] = limit
    for key in caps:
        if isinstance(key, Selector) and _matches_all(pool, key):
            relaxed_caps[key] = limit
    return relaxed_caps


def _get_selected_values(pool: CandidatePool, name: str) -> set[str]:
    """Return the known values of `name` that the filters allow; none if they allow any."""
    value_sets = [
        {value for value in selector.values if (name, value) in pool.catalogue.label_index}
        for selector in pool.filters.selectors
        if selector.name == name and not selector.is_negated
    ]
    return set.intersection(*value_sets) if value_sets else set()


def _has_one_category(pool: CandidatePool) -> bool:
    categories = tuple(pool.catalogue.articles[row].category for row in pool.rows[:1])
    return _matches_all(pool, Selector("category", categories))


def _matches_all(pool: CandidatePool, selector: Selector) -> bool:
    """Return whether `pool` has articles, and all of them match `selector`."""
    mask = pool.catalogue.label_index.compute_mask(selector, len(pool.catalogue))
    return bool(len(pool) and mask[pool.rows].all())
