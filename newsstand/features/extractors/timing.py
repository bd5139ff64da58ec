"""The features of an article's age, and of when the user was active, read and saw it."""

import math
import statistics

import numpy as np

from newsstand.data.impressions import SESSION_GAP_SECONDS
from newsstand.features.candidates import Candidates
from newsstand.numeric.arrays import FloatArray, IntArray
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import DAY, MINUTE
from newsstand.users.impression_history import (
    ImpressionHistory,
    get_impression_counts,
    get_impression_times,
)

_MAX_ELAPSED_SECONDS = 30 * DAY


@jit_compile()
def compute_log_minutes(seconds: float) -> float:
    """Return the feature value of a duration, which is clamped to between 0 and 30 days."""
    return math.log1p(min(max(seconds, 0), _MAX_ELAPSED_SECONDS) / MINUTE)


def compute_freshness(candidates: Candidates) -> FloatArray:
    """Return the article's age, its age relative to the user's last activity, and the idle time."""
    return _compute_freshness(candidates.ages, candidates.now - candidates.profile.last_active_at)


@jit_compile()
def _compute_freshness(ages: FloatArray, idle_seconds: float) -> FloatArray:
    features, log_idle_time = np.empty((3, len(ages))), compute_log_minutes(idle_seconds)
    for index, age in enumerate(ages):
        features[0, index] = compute_log_minutes(age)
        features[1, index] = math.asinh((min(idle_seconds, _MAX_ELAPSED_SECONDS) - age) / MINUTE)
        features[2, index] = log_idle_time
    return features


def compute_session_features(candidates: Candidates) -> FloatArray:
    """Return the age relative to the session gap, the gap, and the session's read count.

    A user starts a session with the articles published since the last one, then reads older ones.
    """
    read_count, previous_session_end = candidates.profile.get_session_at(candidates.now)
    return _compute_session(candidates.ages, candidates.now - previous_session_end, read_count)


@jit_compile()
def _compute_session(ages: FloatArray, gap_seconds: float, read_count: int) -> FloatArray:
    features, log_gap = np.empty((3, len(ages))), compute_log_minutes(gap_seconds)
    for index, age in enumerate(ages):
        features[0, index] = compute_log_minutes(age) - log_gap
        features[1, index], features[2, index] = log_gap, read_count
    return features


def compute_habits(candidates: Candidates) -> FloatArray:
    """Return the article's age relative to the user's recent reads, and their recent impressions.

    Some users read only what is new. One who moves down a page reads older and older articles.
    """
    profile, reads = candidates.profile, candidates.recent_columns[["key", "published_at"]].tolist()
    log_ages_at_read = [
        compute_log_minutes(profile.read_times[key] - published_at) for key, published_at in reads
    ] or [0.0]
    return _compute_habits(
        candidates.columns["published_at"].copy(),
        statistics.median(log_ages_at_read),
        log_ages_at_read[-1],
        reads[-1][1] if reads else 0.0,
        profile.impression_history,
        candidates.now,
    )


@jit_compile()
def _compute_habits(
    published_times: FloatArray,
    usual_log_age: float,
    last_log_age: float,
    last_published_at: float,
    history: ImpressionHistory,
    now: float,
) -> FloatArray:
    min_age, session_count, day_count = float(_MAX_ELAPSED_SECONDS), 0, 0
    for time in get_impression_times(history):
        min_age = min(min_age, max(now - time, 0))
        session_count += now - time < SESSION_GAP_SECONDS
        day_count += now - time < DAY
    features, log_min_age = np.empty((6, len(published_times))), math.log1p(min_age)
    for index, published_at in enumerate(published_times):
        features[0, index] = compute_log_minutes(now - published_at) - usual_log_age
        features[1, index] = math.asinh((published_at - last_published_at) / (10 * MINUTE))
        features[2, index], features[3, index] = last_log_age, log_min_age
        features[4, index], features[5, index] = session_count, day_count
    return features


def compute_impression_history(candidates: Candidates) -> FloatArray:
    """Return this user's impression count, and the times since their last impression and read."""
    profile, read_times = candidates.profile, np.zeros(len(candidates))
    if not profile.read_times.keys().isdisjoint(candidates.keys):
        read_times[:] = [profile.read_times.get(key, 0) for key in candidates.keys]
    return _compute_impression_history(
        profile.impression_history, candidates.key_array, read_times, candidates.now
    )


@jit_compile()
def _compute_impression_history(
    history: ImpressionHistory, keys: IntArray, read_times: FloatArray, now: float
) -> FloatArray:
    counts, impression_times = get_impression_counts(history, keys, now)
    features = np.empty((3, len(keys)))
    for index, count in enumerate(counts):
        features[0, index] = count
        features[1, index] = compute_log_minutes(now - impression_times[index])
        features[2, index] = compute_log_minutes(now - read_times[index])
    return features
