"""Which articles an editorial rule applies to now, and why it applies to none."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce

from indexer.repositories.rules import RULES
from newsstand.data.lifecycle import get_time_limits
from newsstand.data.records import Article
from newsstand.data.rules import Rule
from newsstand.data.selectors import Label, Selector, format_selector, get_labels
from newsstand.reranking.editorial import ActiveRuleSet
from newsstand.text.folding import fold_text
from service.cache.serving_cache import ServingCache

_MAX_SUGGESTIONS = 5
_MIN_SIMILARITY = 0.7


class RuleMatch(NamedTuple):
    """The number of articles that a rule applies to, and the reason if that is 0."""

    article_count: int
    warning: str = ""


class RuleMatcher:
    """Evaluates `rules` on the articles that feeds can contain, live or as backfill."""

    def __init__(self, cache: ServingCache, rules: Collection[Rule] = ()) -> None:
        self._now, pool = time.time(), cache.snapshot.pool
        self._catalogue = pool.catalogue
        self._rows = np.concatenate([pool.rows, pool.backfill_pool.rows])
        self._rule_set = ActiveRuleSet(cache.get_documents(RULES), pool, self._now)
        self.articles = cache.store.articles.get_many(
            {rule.value for rule in rules if rule.subject == "article_id"}
        )
        """The articles that `rules` name, by id."""

    @cached_property
    def label_counts(self) -> Counter[Label]:
        """The number of articles that have each label."""
        articles = (self._catalogue.articles[row] for row in self._rows.tolist())
        return Counter(label for item in articles for label in set(get_labels(item)) if label[1])

    def match(self, rule: Rule) -> RuleMatch:
        """Return the match of one of `rules`."""
        if rule.subject == "article_id":
            warning = self._explain_exclusion(rule, self.articles.get(rule.value))
            return RuleMatch(0 if warning else 1, warning)
        count = self._count_articles(self._expand_wildcard(rule))
        return RuleMatch(count, "" if count else f"No current article matches this {rule.subject}.")

    def suggest_values(self, rule: Rule) -> dict[str, int]:
        """Return replacements for `rule.value` that are spelled similarly, with their counts."""
        if rule.subject == "article_id":
            return {}
        selector = rule.build_selector()
        values_by_name = map_reduce(self.label_counts, lambda label: label[0], lambda one: one[1])
        alternatives = []
        if rule.subject != "selector":
            for value in _find_similar(rule.value, values_by_name.get(rule.subject, ())):
                alternatives.append((value, Selector(rule.subject, (value,))))
        elif names := _find_similar(selector.name, values_by_name):
            name = selector.name if selector.name in names else names[0]
            # With several values, the last is the whole text; see `parse_selector`.
            values = tuple(
                value
                if (name, value) in self.label_counts
                else next(iter(_find_similar(value, values_by_name[name])), value)
                for value in selector.values[:-1] or selector.values
            )
            corrected = Selector(name, values, selector.is_negated)
            if corrected.labels != selector.labels[: len(values)]:
                alternatives.append((format_selector(corrected), corrected))
        counts = {text: self._count_articles(one) for text, one in alternatives}
        return {text: count for text, count in counts.items() if text != rule.value}

    def _expand_wildcard(self, rule: Rule) -> Selector:
        selector = rule.build_selector()
        if rule.applies_to_each_value:
            values = tuple(value for name, value in self.label_counts if name == selector.name)
            return Selector(selector.name, values)
        return selector

    def _count_articles(self, selector: Selector) -> int:
        mask = self._catalogue.label_index.compute_mask(selector, len(self._catalogue))
        return int(mask[self._rows].sum())

    def _explain_exclusion(self, rule: Rule, article: Article | None) -> str:
        """Return why `rule` has no effect on `article`, or the empty string."""
        if article is None:
            return "No article has this id."
        if rule.action == "block":
            return ""
        start_time = max(self._now, rule.time_range[0])
        if article.withdrawn:
            return "The article cannot be shown, because it is withdrawn."
        if article.effective_published_at > start_time:
            return "The article cannot be shown until its embargo ends."
        if get_time_limits(article, self._catalogue.settings)[1] <= start_time:
            return "The article cannot be shown, because it has expired."
        if self._rule_set.is_hidden(article, start_time):
            return "The article cannot be shown, because a rule blocks it."
        return ""


def _find_similar(text: str, candidates: Iterable[str]) -> list[str]:
    """Return the `candidates` that resemble or contain `text`, the most similar first."""
    by_key, key = map_reduce(candidates, _normalize), _normalize(text)
    keys = get_close_matches(key, by_key, _MAX_SUGGESTIONS, _MIN_SIMILARITY)
    keys += [other for other in by_key if key in other.split() and other not in keys]
    return [candidate for other in keys for candidate in by_key[other]][:_MAX_SUGGESTIONS]


def _normalize(text: str) -> str:
    return fold_text(text).strip()
