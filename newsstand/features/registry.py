"""The feature groups. Their keys are stored in blend files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from newsstand.counters.table import DECAY_TIME_CONSTANTS
from newsstand.features import reasons
from newsstand.features.candidates import Candidates
from newsstand.features.extractors import popularity, relevance, timing
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.generation import Generation
from newsstand.models.label_priors import MAX_AFFINITY_ATTRIBUTES
from newsstand.models.latent_factors import FACTOR_COUNT
from newsstand.models.user_models import USER_MODELS
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray

INTEREST_REASON = "Matches your interests"
RELATIVE_SUFFIX = " vs others"

_LABEL_REASON = "From a section, topic or source that you often read"


@dataclass(frozen=True)
class FeatureGroup:
    """Columns that one extractor computes, and that feature selection keeps together."""

    compute: Callable[[Candidates], FloatArray]
    names: tuple[str, ...]
    reason: str
    """The explanation for an article whose score this group raised."""
    relative_column_count: int = 0
    """The number of leading columns that also have a version relative to the other candidates."""
    cost: float = 1.0
    """Serving time, relative to the other groups."""
    required_model: str = ""
    """The name of the user model that it depends on, if any."""
    uses_counters: bool = False
    """Whether it depends on the live counters."""
    tasks: tuple[str, ...] = (FEED_TASK, RANK_TASK)
    is_reason_true: Callable[[Candidates], BoolArray | bool] = lambda _: True
    """Trees may raise a score for any reason, so `reason` is given only where this holds."""

    @property
    def all_names(self) -> list[str]:
        """Return the column names, followed by the names of the relative columns."""
        return [
            *self.names,
            *(name + RELATIVE_SUFFIX for name in self.names[: self.relative_column_count]),
        ]


def _make_latent_factor_group(name: str) -> FeatureGroup:
    suffixes = [*map(str, range(FACTOR_COUNT)), "bias"]
    names = [f"{name} {entity} {suffix}" for entity in ("article", "reader") for suffix in suffixes]
    return FeatureGroup(
        partial(relevance.compute_latent_factors, name),
        (f"{name} product", *names),
        "Liked by readers with tastes like yours",
        1,
        3,
        "average",
        is_reason_true=reasons.has_history,
    )


def _get_names_by_scale(name: str) -> tuple[str, ...]:
    return tuple(f"{name} {scale}" for scale in DECAY_TIME_CONSTANTS)


FEATURE_GROUPS: dict[str, FeatureGroup] = {
    "freshness": FeatureGroup(
        timing.compute_freshness,
        ("age", "newer than last visit", "reader idle"),
        "Recently published",
        1,
        0.5,
        is_reason_true=reasons.is_fresh,
    ),
    "visit": FeatureGroup(
        timing.compute_session_features,
        ("age over time away", "time away", "reads this visit"),
        "Suits this point in your visit",
        cost=0.5,
    ),
    "popularity": FeatureGroup(
        popularity.compute_popularity,
        (*_get_names_by_scale("reads"), "since last read"),
        "Much read right now",
        6,
        uses_counters=True,
        is_reason_true=reasons.is_popular,
    ),
    "click-through": FeatureGroup(
        popularity.compute_click_through,
        _get_names_by_scale("CTR"),
        "Often clicked by those who see it",
        5,
        0.5,
        uses_counters=True,
    ),
    "exposure": FeatureGroup(
        popularity.compute_exposure,
        (*_get_names_by_scale("exposures"), *_get_names_by_scale("chances"), "since last exposure"),
        "Prominent on the site right now",
        11,
        uses_counters=True,
    ),
    "placement": FeatureGroup(
        popularity.compute_placement,
        (
            *_get_names_by_scale("usual list"),
            *_get_names_by_scale("usual list over this"),
            "this list",
        ),
        "Suits a list like this one",
        5,
        uses_counters=True,
    ),
    "similar-lists": FeatureGroup(
        popularity.compute_similar_list_features,
        ("CTR in similar lists", "similar lists", "most similar list", "usual company"),
        "Often chosen from lists like this one",
        4,
        2,
        uses_counters=True,
        tasks=(RANK_TASK,),
    ),
    "affinity": FeatureGroup(
        relevance.compute_affinity,
        ("category affinity", "source affinity", "best tag affinity", "worst tag affinity"),
        _LABEL_REASON,
        4,
        2,
        is_reason_true=reasons.has_frequent_label,
    ),
    "labels": FeatureGroup(
        relevance.compute_label_lifts,
        ("tag lift", "worst tag lift", "best tag lift", "category lift"),
        _LABEL_REASON,
        4,
        1.5,
        is_reason_true=reasons.has_frequent_label,
    ),
    "attributes": FeatureGroup(
        relevance.compute_attribute_lifts,
        tuple(f"attribute {index + 1} lift" for index in range(MAX_AFFINITY_ATTRIBUTES)),
        "Has an author or other attribute that you prefer",
        MAX_AFFINITY_ATTRIBUTES,
        is_reason_true=reasons.has_preferred_attribute,
    ),
    "habits": FeatureGroup(
        timing.compute_habits,
        (
            "age over usual age",
            "newer than last read",
            "age of last read",
            "since last list",
            "shown this visit",
            "shown today",
        ),
        "Suits this point in your visit",
    ),
    "likeness": FeatureGroup(
        relevance.compute_recent_similarity,
        ("like last read", "like closest recent read", "like recent reads"),
        "Close to what you read lately",
        3,
        is_reason_true=reasons.resembles_recent_read,
    ),
    "topics": FeatureGroup(
        relevance.compute_topic_affinity,
        ("topic lift", "recent topic lift"),
        INTEREST_REASON,
        2,
        0.5,
        is_reason_true=reasons.matches_interests,
    ),
    "co-read": FeatureGroup(
        popularity.compute_covisitation,
        ("follows recent reads", "follows last read"),
        "Read next by people who read what you did",
        2,
        2,
        uses_counters=True,
        is_reason_true=reasons.is_covisited,
    ),
    "shown": FeatureGroup(
        timing.compute_impression_history,
        ("times shown", "since shown", "since read"),
        "You have not passed it over before",
        2,
        is_reason_true=reasons.is_unseen,
    ),
    "coverage": FeatureGroup(
        popularity.compute_coverage,
        ("story coverage",),
        "A much reported story",
        is_reason_true=reasons.is_much_reported,
    ),
    "side": FeatureGroup(
        popularity.compute_side_features,
        ("item support", "reader support", "frequency", "date", "time of day"),
        "Suits this many readers at this hour",
        1,
        0.5,
        uses_counters=True,
    ),
    "factors": _make_latent_factor_group("factors"),
    "rbm": _make_latent_factor_group("rbm"),
} | {
    name: FeatureGroup(
        partial(relevance.compute_relevance, name),
        (f"{name} score",),
        "Shares words with what you read" if model.uses_bag_of_words else INTEREST_REASON,
        1,
        2 if model.uses_bag_of_words else 0.5,
        name,
        is_reason_true=reasons.has_history
        if model.uses_bag_of_words
        else reasons.matches_interests,
    )
    for name, model in USER_MODELS.items()
}


def get_available_groups(generation: Generation) -> list[str]:
    """Return the names of the groups whose models `generation` contains, or that need none."""
    return [
        name
        for name, group in FEATURE_GROUPS.items()
        if (name != "topics" or generation.topic_model)
        and (name != "attributes" or generation.label_priors.attributes)
        and (
            not group.required_model
            or name in generation.user_models
            or name in generation.latent_factor_maps
        )
    ]


def get_feature_names(groups: Iterable[str]) -> list[str]:
    """Return the column names of the feature matrix for `groups`."""
    return [name for group in groups for name in FEATURE_GROUPS[group].all_names]


@lru_cache(maxsize=256)
def get_group_columns(groups: tuple[str, ...], selected_groups: tuple[str, ...]) -> IntArray:
    """Return the column indices of `selected_groups` in the feature matrix for `groups`."""
    group_by_column = np.array([group for group in groups for _ in FEATURE_GROUPS[group].all_names])
    return np.concatenate([np.flatnonzero(group_by_column == group) for group in selected_groups])
