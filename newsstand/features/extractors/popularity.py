"""The features of the live counters: what all users have seen, clicked and read."""

import math

import numpy as np

from newsstand.counters.impression_samples import estimate_overlap
from newsstand.counters.table import CLICKS, DECAY_RATES, EXPECTED_CLICKS, IMPRESSIONS, READS
from newsstand.features.candidates import Candidates
from newsstand.features.extractors.timing import compute_log_minutes
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY, HOUR

_SCALE_COUNT = len(DECAY_RATES)
# Smoothing: added to both the clicks and the expected clicks of every article.
_PRIOR_CLICKS = 0.7
_SAMPLE_DECAY_SECONDS = 2 * HOUR
_COVISITATION_PRIOR_USERS = 5


def compute_popularity(candidates: Candidates) -> FloatArray:
    """Return the log read count at each time scale, and the time since the last read."""
    return _compute_popularity(candidates.decayed_counts, candidates.counters, candidates.now)


@jit_compile()
def _compute_popularity(counts: FloatArray, counters: StructuredArray, now: float) -> FloatArray:
    features = np.empty((_SCALE_COUNT + 1, len(counts)))
    for index, article in enumerate(counters):
        for scale in range(_SCALE_COUNT):
            features[scale, index] = math.log1p(counts[index, READS, scale])
        features[-1, index] = compute_log_minutes(now - article.last_times[READS])
    return features


def compute_click_through(candidates: Candidates) -> FloatArray:
    """Return log(clicks / expected clicks) at each time scale, which corrects for list length."""
    return _compute_click_through(candidates.decayed_counts)


@jit_compile()
def _compute_click_through(counts: FloatArray) -> FloatArray:
    features = np.empty((_SCALE_COUNT, len(counts)))
    for index, scale in np.ndindex(len(counts), _SCALE_COUNT):
        clicks, expected = counts[index, CLICKS, scale], counts[index, EXPECTED_CLICKS, scale]
        features[scale, index] = math.log((clicks + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS))
    return features


def compute_exposure(candidates: Candidates) -> FloatArray:
    """Return log impressions and expected clicks by time scale, and the last impression's age."""
    return _compute_exposure(candidates.decayed_counts, candidates.counters, candidates.now)


@jit_compile()
def _compute_exposure(counts: FloatArray, counters: StructuredArray, now: float) -> FloatArray:
    features = np.empty((2 * _SCALE_COUNT + 1, len(counts)))
    for index, article in enumerate(counters):
        for scale in range(_SCALE_COUNT):
            expected_clicks = counts[index, EXPECTED_CLICKS, scale]
            features[scale, index] = math.log1p(counts[index, IMPRESSIONS, scale])
            features[_SCALE_COUNT + scale, index] = math.log(expected_clicks + 0.02)
        features[-1, index] = compute_log_minutes(now - article.last_times[IMPRESSIONS])
    return features


def compute_placement(candidates: Candidates) -> FloatArray:
    """Return the article's typical list length, its ratio to this list's, and this list's length.

    An article that appears only in long lists is far down the page, which this user may have
    reached.
    """
    return _compute_placement(candidates.decayed_counts)


@jit_compile()
def _compute_placement(counts: FloatArray) -> FloatArray:
    features, log_length = np.empty((2 * _SCALE_COUNT + 1, len(counts))), math.log(len(counts))
    for index, scale in np.ndindex(len(counts), _SCALE_COUNT):
        usual_log_length = math.log(
            (counts[index, IMPRESSIONS, scale] + 0.1)
            / (counts[index, EXPECTED_CLICKS, scale] + 0.01)
        )
        features[scale, index] = usual_log_length
        features[_SCALE_COUNT + scale, index] = usual_log_length - log_length
        features[-1, index] = len(counts)
    return features


def compute_similar_list_features(candidates: Candidates) -> FloatArray:
    """Return four statistics of the article's recent impressions that overlap this list.

    They are the similarity-weighted log click lift, its total weight, the maximum Jaccard
    similarity, and the mean overlap as a fraction of this list.
    """
    samples, sample_counts = candidates.catalogue.counters.get_impression_samples(
        candidates.columns["counter_row"].copy()
    )
    return _summarize_samples(samples, sample_counts, candidates.key_array, candidates.now)


@jit_compile()
def _summarize_samples(
    samples: StructuredArray, sample_counts: IntArray, keys: IntArray, now: float
) -> FloatArray:
    overlaps = estimate_overlap(samples, keys)
    features, start = np.empty((4, len(keys))), 0
    for candidate, sample_count in enumerate(sample_counts):
        weight_sum = clicks = expected_clicks = max_jaccard = overlap_sum = recency_sum = 0.0
        for index in range(start, start + sample_count):
            sample, overlap = samples[index], overlaps[index]
            jaccard = overlap / (sample.list_length + len(keys) - overlap)
            recency = np.exp(min(sample.time - now, 0) / _SAMPLE_DECAY_SECONDS)
            weight = jaccard**2 * recency
            weight_sum += weight
            clicks += weight * sample.clicked
            expected_clicks += weight / sample.list_length
            max_jaccard = max(max_jaccard, jaccard * (recency > 1e-3))
            overlap_sum += recency * overlap
            recency_sum += recency
        features[0, candidate] = np.log((clicks + 0.05) / (expected_clicks + 0.05))
        features[1, candidate] = weight_sum
        features[2, candidate] = max_jaccard
        features[3, candidate] = overlap_sum / len(keys) / (recency_sum + 0.01)
        start += sample_count
    return features


def compute_covisitation(candidates: Candidates) -> FloatArray:
    """Return the co-visitation rate summed over the recent reads, and that for the last read."""
    reads = candidates.recent_columns  # First, so that the counters have all of their rows.
    return _compute_covisitation(candidates.catalogue.counters.array, reads, candidates.key_array)


@jit_compile()
def _compute_covisitation(
    counters: StructuredArray, read_columns: StructuredArray, keys: IntArray
) -> FloatArray:
    rates = np.zeros((2, len(keys)))
    for columns in read_columns:
        read = counters[columns.counter_row]
        rates[1] = 0
        for rank, covisited_key in enumerate(read.covisited_keys):
            rate = read.covisitation_counts[rank] / (read.user_count + _COVISITATION_PRIOR_USERS)
            for index in range(len(keys) if rate else 0):
                if keys[index] == covisited_key:
                    rates[0, index], rates[1, index] = rates[0, index] + rate, rate
    return rates


def compute_side_features(candidates: Candidates) -> FloatArray:
    """Return Koren's item support, user support, daily frequency and date, and the time of day."""
    profile, now, features = candidates.profile, candidates.now, np.empty((5, len(candidates)))
    day_read_count = profile.day_read_count * (profile.last_read_day == now // DAY)
    features[0] = np.log1p(candidates.counters["user_count"])
    features[1:].T[:] = profile.read_count, day_read_count, now / DAY, now % DAY
    return features


def compute_coverage(candidates: Candidates) -> FloatArray:
    """Return the log of the number of sources that have reported the article's story."""
    counts = candidates.catalogue.stories.count_coverage(candidates.rows, candidates.now)
    return np.asarray(np.log(counts)[None])
