"""Editorial rules (top stories, pins, blocks, boosts and caps), compiled into lookup tables."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from newsstand.catalogue import CandidatePool
from newsstand.data.lifecycle import is_unpublished
from newsstand.data.records import Article, hash_article_id
from newsstand.data.requests import FeedRequest
from newsstand.data.rules import Rule, sort_by_placement
from newsstand.data.selectors import Label, Selector, get_labels
from newsstand.reranking.caps import get_cap_key, relax_section_caps
from newsstand.users.context import UserContext

# Every boosted article is scored in every request, so a whole category cannot be.
MAX_BOOSTED_PER_LABEL = 20


class PinnedItem(NamedTuple):
    """An article positioned by a `top` or `pin` rule."""

    position: int
    """From 0, not counting ad slots."""
    row: int
    action: Literal["top", "pin"]


class ActiveRuleSet:
    """The rules active at `now`. Valid for one pool, until a rule starts or ends."""

    def __init__(self, rules: Mapping[str, Rule], pool: CandidatePool, now: float) -> None:
        self._rules, self._pool = rules, pool
        ranges = {id: rule.time_range for id, rule in rules.items()}
        self._valid_until = min(
            (time for times in ranges.values() for time in times if time > now), default=math.inf
        )
        self.boosts: dict[int, float] = {}
        self.caps: dict[Label | Selector, int] = {}
        self.blocked_keys: set[int] = set()
        self._blocked_ids: set[str] = set()
        self._blocked_selectors: list[Selector] = []
        self._pin_rules: list[Rule] = []
        self.rules = sort_by_placement(
            rules[id] for id, (start, end) in ranges.items() if start <= now < end
        )
        for rule in self.rules:
            self._add_rule(rule)
        self._unfiltered_pins = self._resolve_pin_rules(pool)

    def is_valid_for(self, rules: Mapping[str, Rule], pool: CandidatePool, now: float) -> bool:
        """Return whether this instance can be reused for these arguments."""
        return rules is self._rules and pool is self._pool and now < self._valid_until

    def is_hidden(self, article: Article, now: float) -> bool:
        """Return whether an article of any age is withdrawn, embargoed or blocked."""
        if is_unpublished(article, now) or article.id in self._blocked_ids:
            return True
        labels = set(get_labels(article)) if self._blocked_selectors else ()
        return any(selector.matches(labels) for selector in self._blocked_selectors)

    def apply_rules(
        self, pool: CandidatePool, user: UserContext, request: FeedRequest
    ) -> tuple[FeedRequest, list[PinnedItem]]:
        """Return the request for the page's unpinned positions, and the page's pins.

        That request has the blocks, boosts and caps, and excludes the pins of every page.
        """
        pins = self._get_pins(
            pool, request.now, self.blocked_keys, user.profile.read_times, set(request.context_keys)
        )
        page_pins = get_page_pins(pins, request.offset, request.limit)
        story_ids = request.shown_story_ids
        if story_ids is not None:
            story_ids = {*story_ids, *(pool.catalogue.stories.ids[pin.row] for pin in page_pins)}
        return replace(
            request,
            limit=request.limit - len(page_pins),
            blocked_keys=self.blocked_keys,
            context_keys=[*request.context_keys, *(pool.catalogue.keys[pin.row] for pin in pins)],
            boosts=self.boosts,
            caps=relax_section_caps(self.caps, pool, request.limit),
            shown_story_ids=story_ids,
        ), page_pins

    def _get_pins(
        self, pool: CandidatePool, now: float, *exclusions: Collection[int]
    ) -> list[PinnedItem]:
        """Return the top stories and then the pins, positioned from the start of the feed."""
        catalogue, position = pool.catalogue, -1
        pins: dict[int, PinnedItem] = {}
        resolved = self._unfiltered_pins if pool is self._pool else self._resolve_pin_rules(pool)
        for rule, row in resolved:
            key, is_top = catalogue.keys[row], rule.action == "top"
            is_usable = catalogue.columns["usable_until"][row] > now
            if is_usable and row not in pins and not any(key in keys for keys in exclusions):
                position = position + 1 if is_top else max(position + 1, (rule.position or 1) - 1)
                pins[row] = PinnedItem(position, row, "top" if is_top else "pin")
        return list(pins.values())

    def _resolve_pin_rules(self, pool: CandidatePool) -> list[tuple[Rule, int]]:
        """Return each pin rule whose article is in `pool` or its backfill pool, with its row."""
        if not self._pin_rules:
            return []
        rows = [pool.catalogue.find_row(rule.value) for rule in self._pin_rules]
        eligible_rows = {*pool.intersect_rows(rows), *pool.backfill_pool.intersect_rows(rows)}
        return [
            (rule, row)
            for rule, row in zip(self._pin_rules, rows, strict=True)
            if row is not None and row in eligible_rows
        ]

    def _add_rule(self, rule: Rule) -> None:
        if rule.action == "block":
            if rule.subject == "article_id":
                self._blocked_ids.add(rule.value)
            else:
                self._blocked_selectors.append(rule.build_selector())
            self.blocked_keys.update(self._get_matching_keys(rule))
        elif rule.action == "boost" and rule.factor:
            for key in self._get_matching_keys(rule, newest_count=MAX_BOOSTED_PER_LABEL):
                self.boosts[key] = self.boosts.get(key, 1.0) * rule.factor
        elif rule.action == "cap" and rule.most:
            cap_key = get_cap_key(rule.build_selector())
            self.caps[cap_key] = min(rule.most, self.caps.get(cap_key, rule.most))
        else:
            self._pin_rules.append(rule)

    def _get_matching_keys(self, rule: Rule, newest_count: int | None = None) -> list[int]:
        """Return the keys of the articles that `rule` matches, or of the newest live ones."""
        if rule.subject == "article_id":
            return [hash_article_id(rule.value)]
        catalogue = self._pool.catalogue
        keys, selector = catalogue.keys, rule.build_selector()
        rows = catalogue.label_index.compute_mask(selector, len(catalogue)).nonzero()[0].tolist()
        if newest_count:
            live_rows = self._pool.intersect_rows(rows)
            rows = sorted(
                live_rows, key=lambda row: catalogue.articles[row].effective_published_at
            )[-newest_count:]
        # An updated article's stale row stays indexed under its previous labels.
        return [keys[row] for row in rows if catalogue.row_by_key.get(keys[row]) == row]


def get_page_pins(pins: list[PinnedItem], offset: int, limit: int) -> list[PinnedItem]:
    """Return the pins of the page that follows `offset` articles, positioned within that page."""
    page_pins: list[PinnedItem] = []
    for pin in pins:
        position = max(pin.position - offset, page_pins[-1].position + 1 if page_pins else 0)
        if position < limit:
            page_pins.append(pin._replace(position=position))
    return page_pins
