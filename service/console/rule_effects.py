"""How the editorial rules affect one feed, for the user inspector."""

from dataclasses import replace
from typing import NamedTuple

from newsstand.data.records import Article
from newsstand.data.rules import Rule
from newsstand.data.selectors import get_labels
from service.console.pages import get_container
from service.serving.queries import FeedQuery
from service.serving.responses import FeedResponse


class RuleEffect(NamedTuple):
    """The articles of a page that an active rule matches, and those that it keeps off the page."""

    rule: Rule
    shown: list[Article]
    removed: list[Article]
    """They would be on the page without the blocks, caps and demotions."""


def find_rule_effects(query: FeedQuery, feed: FeedResponse, rules: list[Rule]) -> list[RuleEffect]:
    """Return the effect of each of the active `rules` on `feed`, the response to `query`."""
    if not rules:
        return []
    container = get_container()
    promotions = {rule.id: rule for rule in rules if _is_promotion(rule)}
    baseline = container.recommendations.get_feed(replace(query, explain=False), rules=promotions)
    shown_ids = [item.id for item in feed.articles]
    removed_ids = [item.id for item in baseline.articles if item.id not in shown_ids]
    articles = container.store.articles.get_many(shown_ids + removed_ids)
    effects = []
    for rule in rules:
        shown, removed = (
            [articles[id] for id in ids if _matches(rule, articles[id])]
            for ids in (shown_ids, removed_ids)
        )
        if rule.action == "cap":
            removed = [article for article in removed if _is_capped(rule, article, shown)]
        elif _is_promotion(rule):
            removed = []
        effects.append(RuleEffect(rule, shown, removed))
    return effects


def _is_promotion(rule: Rule) -> bool:
    return rule.action in ("top", "pin") or (rule.factor or 0) >= 1


def _matches(rule: Rule, article: Article) -> bool:
    if rule.subject == "article_id":
        return article.id == rule.value
    return rule.applies_to_each_value or rule.build_selector().matches(get_labels(article))


def _is_capped(rule: Rule, article: Article, shown: list[Article]) -> bool:
    """Return whether `shown` leaves no room for `article` under the cap `rule`."""
    counts = [len(shown)]
    if rule.applies_to_each_value:
        name = rule.build_selector().name
        labels = [label for label in get_labels(article) if label[0] == name and label[1]]
        counts = [sum(label in get_labels(other) for other in shown) for label in labels]
    return any(count >= (rule.most or 0) for count in counts)
