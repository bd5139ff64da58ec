"""The user inspector: one user's reads, and their feed under two ranking policies."""

import time
from collections import Counter
from itertools import islice
from typing import NamedTuple, get_args

from flask import Blueprint

from indexer.repositories.experiments import get_running_experiment
from indexer.repositories.identities import resolve_user_id
from indexer.repositories.preferences import get_preferences
from newsstand.charts import Bar, render_bar_chart
from newsstand.data.impressions import extract_reads
from newsstand.data.records import hash_article_id
from newsstand.data.requests import Ranking, RankingPolicy
from newsstand.errors import InvalidInputError
from newsstand.experiments.assignment import Experiment, Variant
from newsstand.timestamps import HOUR
from service.console.pages import get_container, get_query_param, render_page
from service.console.rule_effects import RuleEffect, find_rule_effects
from service.serving.queries import FeedQuery
from service.serving.responses import SKIP_LABELS, FeedResponse

FEED_LENGTH = 12

_MAX_LISTED_READS, _MAX_CHART_READS, _MAX_CHART_CATEGORIES = 10, 500, 5
_MAX_RECENT_USERS, _MAX_SCANNED_EVENTS = 18, 2000

blueprint = Blueprint("users", __name__)


class FeedColumn(NamedTuple):
    """One of the two compared feeds. `side` is "left" or "right"."""

    side: str
    policy_name: str
    feed: FeedResponse
    boosts: dict[str, float]
    """The product of the factors of each boosted article, by id."""
    rule_effects: list[RuleEffect]


class UserAssignment(NamedTuple):
    """A user's id after merges, and their variant of the running experiment."""

    user_id: str
    experiment: Experiment | None
    variant: Variant | None

    @property
    def policy(self) -> RankingPolicy:
        """The policy that ranks the user's feed."""
        return self.variant.policy if self.variant else RankingPolicy()


@blueprint.get("/readers")
def show_user() -> str:
    """Return the inspector page for `user_id`, or without one the search page."""
    store = get_container().store
    if not (user_id := get_query_param("user_id")):
        return render_page("users", recent_user_ids=get_recent_user_ids())
    resolved_id, experiment, variant = load_assignment(user_id)
    policies = _get_policies(experiment)
    assigned_name = f"variant {variant.name}" if variant else "default"
    other_name = next(name for name in policies if policies[name] != policies[assigned_name])
    columns = [
        _build_column(side, get_query_param(side) or default_name, policies, resolved_id)
        for side, default_name in (("left", assigned_name), ("right", other_name))
    ]

    events = store.events.get_by_user([resolved_id]).get(resolved_id, [])
    reads = list(extract_reads(events))[::-1]
    read_ids = [read.article_ids[0] for read in reads[:_MAX_CHART_READS]]
    duplicates = [duplicate for column in columns for duplicate in column.feed.skipped or ()]
    articles = store.articles.get_many(
        {*read_ids, *(id for item in duplicates for id in (item.id, item.duplicate_of))}
        | {effect.rule.value for effect in columns[0].rule_effects}
    )
    categories = Counter(articles[id].category for id in read_ids if id in articles)
    del categories[""]
    bars = [Bar(name[:30], count) for name, count in categories.most_common(_MAX_CHART_CATEGORIES)]
    return render_page(
        "user",
        user_id=user_id,
        resolved_id=resolved_id,
        experiment=experiment,
        variant=variant,
        events=events,
        preferences=get_preferences(store, resolved_id),
        read_count=len(reads),
        reads=reads[:_MAX_LISTED_READS],
        articles=articles,
        skip_labels=SKIP_LABELS,
        category_chart=render_bar_chart("Reads by section", bars) if bars else None,
        policy_names=list(policies),
        assigned_policy_name=assigned_name,
        columns=columns,
    )


def load_assignment(user_id: str) -> UserAssignment:
    """Return the assignment of `user_id`. An empty id, like an anonymous user, has no variant."""
    if not user_id:
        return UserAssignment("", None, None)
    store = get_container().store
    resolved_id, experiment = resolve_user_id(store, user_id), get_running_experiment(store)
    variant = experiment.get_variant(resolved_id) if experiment else None
    return UserAssignment(resolved_id, experiment, variant)


def get_recent_user_ids() -> list[str]:
    """Return the users with the most reads in a sample of the log's last two hours."""
    store = get_container().store
    time_range = store.events.get_time_range()
    events = store.events.scan(time_range[1] - 2 * HOUR) if time_range else ()
    reads = Counter(event.user_id for event in islice(events, _MAX_SCANNED_EVENTS) if event.is_read)
    return [user_id for user_id, _ in reads.most_common(_MAX_RECENT_USERS)]


def _get_policies(experiment: Experiment | None) -> dict[str, RankingPolicy]:
    variants = experiment.variants if experiment else ()
    models = sorted(get_container().cache.snapshot.generation.user_models)
    return {
        **{f"variant {variant.name}": variant.policy for variant in variants},
        "default": RankingPolicy(),
        **{f"{model} alone": RankingPolicy(model, "relevance") for model in models},
        **{
            name: RankingPolicy(ranking=name)
            for name in get_args(Ranking)[1:]
            if name != "relevance"
        },
        "default with duplicates": RankingPolicy(deduplicate=False),
    }


def _build_column(
    side: str, policy_name: str, policies: dict[str, RankingPolicy], user_id: str
) -> FeedColumn:
    if policy_name not in policies:
        raise InvalidInputError(f"{side}: choose one of {', '.join(policies)}")
    query = FeedQuery(
        user_id, FEED_LENGTH, explain=True, policy=policies[policy_name], is_paginated=False
    )
    recommendations, snapshot = get_container().recommendations, get_container().cache.snapshot
    feed, rule_set = (
        recommendations.get_feed(query),
        recommendations.get_rule_set(snapshot, time.time()),
    )
    boosts = {
        item.id: factor
        for item in feed.articles
        if (factor := rule_set.boosts.get(hash_article_id(item.id)))
    }
    return FeedColumn(
        side, policy_name, feed, boosts, find_rule_effects(query, feed, rule_set.rules)
    )
