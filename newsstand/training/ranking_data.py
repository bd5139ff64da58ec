"""The probe set: each task's candidates at past impressions, with features and click labels."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from newsstand.catalogue import Catalogue
from newsstand.data.impressions import Impression
from newsstand.data.requests import FeedRequest
from newsstand.features.candidates import Candidates
from newsstand.features.matrix import compute_features
from newsstand.features.registry import FEATURE_GROUPS, get_feature_names, get_group_columns
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray
from newsstand.replay import Replay
from newsstand.retrieval.candidate_generator import CandidateGenerator
from newsstand.settings.training import Objective
from newsstand.training.objective import apply_dwell_weights
from newsstand.users.context import UserContext

# Negatives are subsampled after feature extraction, as relative features need all candidates.
_MAX_NEGATIVES_PER_LIST = 7
_MIN_SAMPLED_POOL_SIZE, _POOL_SAMPLE_SIZE = 5000, 10


@dataclass(frozen=True)
class RankingDataset:
    """Candidate lists concatenated in time order. Each has a positive and a negative row."""

    task: str
    groups: Sequence[str]
    features: FloatArray
    """Shape (row_count, feature_count)."""
    labels: BoolArray
    """Shape (row_count,)."""
    dwell_seconds: FloatArray
    """NaN for a negative row or an unknown dwell time, shape (row_count,)."""
    sizes: IntArray
    """The number of rows in each list, shape (list_count,)."""
    times: FloatArray
    """Shape (list_count,)."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def starts(self) -> IntArray:
        """Return the first row of each list, shape (list_count,)."""
        return np.cumsum(self.sizes) - self.sizes

    def slice_lists(self, start: int, end: int) -> "RankingDataset":
        """Return a view of the lists with indices from `start` up to, but excluding, `end`."""
        rows = slice(self.sizes[:start].sum(), self.sizes[:end].sum())
        return replace(
            self,
            features=self.features[rows],
            labels=self.labels[rows],
            dwell_seconds=self.dwell_seconds[rows],
            sizes=self.sizes[start:end],
            times=self.times[start:end],
        )

    def compute_label_weights(self, objective: Objective) -> FloatArray:
        """Return each row's weight in the loss, 0 for a negative, shape (row_count,)."""
        return apply_dwell_weights(self.labels.astype(float), self.dwell_seconds, objective)

    def get_columns(self, groups: Sequence[str]) -> FloatArray:
        """Return the features of `groups`, shape (row_count, column_count)."""
        all_groups, groups = tuple(self.groups), tuple(groups)
        if groups == all_groups:
            return self.features
        return self.features.take(get_group_columns(all_groups, groups), axis=1)


class RankingDatasetBuilder:
    """Appends lists to buffers that grow in place; concatenating would hold each feature twice."""

    def __init__(self, task: str, groups: Sequence[str], seed: int) -> None:
        self.task, self._rng = task, random.Random(seed)
        self.groups = [group for group in groups if task in FEATURE_GROUPS[group].tasks]
        self._features, self._labels, self._dwell_seconds = bytearray(), bytearray(), bytearray()
        self._sizes: list[int] = []
        self._times: list[float] = []

    def add_list(
        self,
        impression: Impression,
        catalogue: Catalogue,
        user: UserContext,
        rows: list[int],
        context_rows: Sequence[int] = (),
    ) -> None:
        """Append the candidates at `rows`, if some but not all of them were clicked.

        `context_rows` are only the other candidates that relative features compare with.
        """
        ids = [catalogue.articles[row].id for row in rows]
        positives = [index for index, id in enumerate(ids) if id in impression.clicks]
        negatives = [index for index, id in enumerate(ids) if id not in impression.clicks]
        if not (self.groups and positives and negatives):
            return
        candidates = Candidates(catalogue, user, [*rows, *context_rows], impression.time)
        features = compute_features(candidates, self.groups, self.task)
        sampled = self._rng.sample(negatives, min(len(negatives), _MAX_NEGATIVES_PER_LIST))
        indices = positives + sampled
        self._features += features.take(indices, axis=0).tobytes()
        self._labels += bytes([True] * len(positives) + [False] * len(sampled))
        dwell_seconds = [impression.clicks.get(ids[index]) for index in indices]
        self._dwell_seconds += np.array(dwell_seconds, np.float32).data
        self._sizes.append(len(indices))
        self._times.append(impression.time)

    def extend(self, dataset: RankingDataset) -> None:
        """Append the lists of `dataset`, which must be later and have all of `groups`."""
        self._features += dataset.get_columns(self.groups).data
        self._labels += dataset.labels.data
        self._dwell_seconds += dataset.dwell_seconds.data
        self._sizes.extend(dataset.sizes.tolist())
        self._times.extend(dataset.times.tolist())

    def build(self) -> RankingDataset:
        """Return a view of the lists. No list can be added after that."""
        column_count = len(get_feature_names(self.groups))
        return RankingDataset(
            self.task,
            self.groups,
            np.frombuffer(self._features, np.float32).reshape(len(self._labels), column_count),
            np.frombuffer(self._labels, bool),
            np.frombuffer(self._dwell_seconds, np.float32),
            np.array(self._sizes, np.int64),
            np.array(self._times),
        )


def collect_lists(replay: Replay, builders: Mapping[str, RankingDatasetBuilder], seed: int) -> None:
    """Add the list at each impression of `replay` to the builder of each task.

    The feed task's lists are what retrieval would have returned; the rank task's are the
    articles that the user saw. Most clicks in a large pool are on articles that retrieval missed.
    Those are compared with a sample of the other missed ones: next to the retrieved articles,
    they would teach that whatever retrieval favours is not clicked.
    """
    catalogue, rng = replay.catalogue, random.Random(seed)
    for impression, user in replay:
        if FEED_TASK in builders:
            generator = CandidateGenerator(user, FeedRequest(impression.time))
            pool = replay.get_pool(impression)
            rows = next(generator.iter_candidate_batches(pool))
            builders[FEED_TASK].add_list(impression, catalogue, user, rows)
            if len(pool) >= _MIN_SAMPLED_POOL_SIZE:
                clicked_rows = pool.intersect_rows(map(catalogue.find_row, impression.clicks))
                indices = rng.sample(range(len(pool)), _POOL_SAMPLE_SIZE)
                sample = list(dict.fromkeys(clicked_rows + pool.rows[indices].tolist()))
                other_rows = list(generator.filter_eligible(pool, sample))
                builders[FEED_TASK].add_list(impression, catalogue, user, other_rows, rows)
        if RANK_TASK in builders:
            rows = replay.get_rows(impression.seen_ids)
            builders[RANK_TASK].add_list(impression, catalogue, user, rows)
