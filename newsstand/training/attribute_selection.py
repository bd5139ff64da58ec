"""Selection of the attributes that get affinity features: those that users are loyal to.

An attribute qualifies if a user's earlier reads predict its next value better than the site's
average does. An author may; a word count or an id, which no user returns to, cannot.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from newsstand.data.records import Article
from newsstand.data.selectors import get_attribute_values
from newsstand.models.label_priors import MAX_AFFINITY_ATTRIBUTES

_MAX_CANDIDATE_NAMES = 32
_MAX_USERS, _MAX_READS_PER_USER = 1000, 50
_HISTORY_WEIGHT = 0.1
"""The weight of the user's own reads in the mixture with the site's average."""
_MIN_GAIN_PER_READ = 0.002


def select_attributes(histories: Sequence[Sequence[Article]]) -> list[str]:
    """Return the names of the most predictive attributes, the best first.

    `histories` has each user's reads in order of time.
    """
    histories = [history for history in histories if len(history) > 1]
    sample = [
        # Rereading an article shows no loyalty to its attributes.
        list({article.id: article for article in history[-_MAX_READS_PER_USER:]}.values())
        for history in histories[:: len(histories) // _MAX_USERS + 1]
    ]
    names = Counter(name for history in sample for read in history for name in read.attributes)
    min_gain = _MIN_GAIN_PER_READ * sum(map(len, sample))
    gains = {
        name: _compute_gain(sample, name) for name, _ in names.most_common(_MAX_CANDIDATE_NAMES)
    }
    best_names = sorted(gains, key=gains.__getitem__, reverse=True)[:MAX_AFFINITY_ATTRIBUTES]
    return [name for name in best_names if gains[name] > min_gain]


def _compute_gain(histories: Iterable[Sequence[Article]], name: str) -> float:
    """Return the prequential log-likelihood ratio of the values, against the site's average."""
    sequences = [
        [values for article in history if (values := get_attribute_values(article, name))]
        for history in histories
    ]
    totals = Counter(value for sequence in sequences for values in sequence for value in values)
    total_count, gain = sum(map(len, sequences)), 0.0
    for sequence in sequences:
        counts = Counter[str]()
        for read_count, values in enumerate(sequence):
            if read_count:
                ratios = [counts[value] / totals[value] for value in values]
                lift = sum(ratios) / len(ratios) * total_count / read_count
                gain += math.log1p(_HISTORY_WEIGHT * (lift - 1))
            counts.update(values)
    return gain
