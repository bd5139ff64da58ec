"""The features of how well an article's labels, topics and vector match the user's reads."""

import numpy as np

from newsstand.catalogue.label_table import ATTRIBUTES, CATEGORY, SOURCE, TAG
from newsstand.features.candidates import Candidates
from newsstand.features.label_statistics import LIFT_SUM, MAX_COUNT, MAX_LIFT, MIN_COUNT, MIN_LIFT
from newsstand.models.latent_factors import FACTOR_COUNT
from newsstand.numeric.arrays import FloatArray

_AFFINITY_COLUMNS = np.array([CATEGORY, SOURCE, TAG, TAG]), np.array([*[MAX_COUNT] * 3, MIN_COUNT])
_LIFT_COLUMNS = (
    np.array([TAG, TAG, TAG, CATEGORY]),
    np.array([LIFT_SUM, MIN_LIFT, MAX_LIFT, MAX_LIFT]),
)
_RECENT_TOPIC_READS = 5


def compute_affinity(candidates: Candidates) -> FloatArray:
    """Return the user's affinity for the category and the source, and the max and min over tags."""
    return count_label_reads(candidates) * (1 / (candidates.profile.read_count + 5))


def count_label_reads(candidates: Candidates) -> FloatArray:
    """Return the unnormalized columns of `compute_affinity`."""
    return np.asarray(candidates.label_statistics[_AFFINITY_COLUMNS])


def compute_label_lifts(candidates: Candidates) -> FloatArray:
    """Return the sum, min and max over tags of the user's log lift, and that of the category."""
    return np.asarray(candidates.label_statistics[_LIFT_COLUMNS])


def compute_attribute_lifts(candidates: Candidates) -> FloatArray:
    """Return the user's highest log lift among the values of each selected attribute."""
    return candidates.label_statistics[ATTRIBUTES:, MAX_LIFT]


def compute_recent_similarity(candidates: Candidates) -> FloatArray:
    """Return the cosine with the last read, and the max and mean over the recent reads."""
    if not candidates.recent_rows:
        return np.zeros((3, len(candidates)))
    cosines = np.ascontiguousarray(candidates.compute_cosines(candidates.recent_rows).T)
    return np.array([cosines[-1], cosines.max(axis=0), cosines.sum(axis=0) / len(cosines)])


def compute_topic_affinity(candidates: Candidates) -> FloatArray:
    """Return the log topic lift from the interest history, and that from its last five reads."""
    lifts = candidates.compute_topic_lifts(), candidates.compute_topic_lifts(_RECENT_TOPIC_READS)
    return np.asarray(np.log1p(lifts))


def compute_relevance(model_name: str, candidates: Candidates) -> FloatArray:
    """Return the inner product under the named user model."""
    return candidates.compute_relevance_feature(model_name)[None]


def compute_latent_factors(map_name: str, candidates: Candidates) -> FloatArray:
    """Return the factors' inner product, then the article's and the user's factors and biases."""
    factor_map = candidates.catalogue.generation.latent_factor_maps[map_name]
    article_factors = factor_map.project_articles(candidates.vectors).T
    user_factors = factor_map.project_user(candidates.user.get_hidden_state("average"))
    products = user_factors[None, :FACTOR_COUNT] @ article_factors[:FACTOR_COUNT]
    return np.concatenate(
        [products, article_factors, user_factors[:, None].repeat(len(candidates), axis=1)]
    )
