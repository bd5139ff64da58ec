"""Unsupervised calibration of the cosine similarity above which two articles are duplicates."""

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.reranking.similarity import compute_similarities, make_duplicate_index
from newsstand.timestamps import DAY

MIN_THRESHOLD, MAX_THRESHOLD = 0.25, 0.75
LATEST_ARTICLE_COUNT, OLDER_ARTICLE_COUNT = 6000, 2000

_ANCHOR_COUNT = 400
_STORY_WINDOW_SECONDS = 2 * DAY
_MAX_FALSE_DISCOVERY_RATE = 0.15
_NEAR_COPY_SIMILARITY = 0.6
_LOW_COPY_RATE, _HIGH_COPY_RATE = 0.1, 0.35


def calibrate_threshold(catalogue: Catalogue, rng: np.random.Generator) -> float:
    """Return the lowest similarity threshold that satisfies two constraints.

    1. Articles published days apart are rarely duplicates, so the fraction of such pairs above
       a threshold estimates its false positive rate.
    2. If few articles have a lexical near-copy, duplicates are rare and a moderate similarity
       more likely indicates a series or a follow-up, so the threshold's lower bound rises.
    """
    rows = np.arange(len(catalogue))
    published_at = catalogue.columns["published_at"][: len(catalogue)]
    anchors = rng.permutation(rows[-LATEST_ARTICLE_COUNT:])[:_ANCHOR_COUNT]
    similarities = compute_similarities(make_duplicate_index(catalogue), anchors, rows, -1.0)
    lexical_similarities = compute_similarities(
        make_duplicate_index(catalogue, semantic_weight=0), anchors, rows, -1.0
    )
    time_gaps = np.abs(published_at[anchors, None] - published_at)
    is_in_window = (time_gaps < _STORY_WINDOW_SECONDS) & (anchors[:, None] != rows)
    inside_window = similarities[is_in_window]
    outside_window = similarities[time_gaps >= _STORY_WINDOW_SECONDS]

    copy_rate = ((lexical_similarities > _NEAR_COPY_SIMILARITY) & is_in_window).any(axis=1).mean()
    lower_bound = np.interp(
        copy_rate, [_LOW_COPY_RATE, _HIGH_COPY_RATE], [MAX_THRESHOLD, MIN_THRESHOLD]
    )
    for threshold in np.arange(lower_bound, MAX_THRESHOLD, 0.01):
        if not len(outside_window) or (
            np.mean(outside_window > threshold)
            <= _MAX_FALSE_DISCOVERY_RATE * np.mean(inside_window > threshold)
        ):
            return round(float(threshold), 2)
    return MAX_THRESHOLD
