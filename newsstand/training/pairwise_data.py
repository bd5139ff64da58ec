"""Training data for user models: read sequences, and (positive, negative) article pairs."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from newsstand.data.impressions import Impression
from newsstand.data.records import Event
from newsstand.models.user_models import SequenceBatch
from newsstand.numeric.arrays import FloatArray, IntArray, StructuredArray, concatenate_ranges
from newsstand.settings.training import Objective
from newsstand.training.objective import apply_dwell_weights

POSITION_COUNT = 30
"""The number of position biases. Later positions share the last one."""

PAIR_DTYPE = np.dtype(
    [
        ("user", "i4"),
        ("step", "i4"),  # The number of the user's reads before `time`.
        ("time", "f8"),
        ("positive", "i4"),  # The row of the clicked or read article.
        ("negative", "i4"),  # The row of the unclicked or sampled article.
        ("positive_position", "i1"),  # Both are 0 in unordered impressions and sampled pairs.
        ("negative_position", "i1"),
        ("weight", "f4"),  # 1 / (|P₊| |P₋|), scaled by the objective's dwell weight.
        ("dwell_seconds", "f4"),  # The dwell time of the positive, or NaN if it is unknown.
        (
            "is_sampled",
            "?",
        ),  # True for a read with a sampled negative, false for an impression's pair.
    ]
)
_NEGATIVES_PER_READ = 3
_POPULARITY_WINDOW_READS = 400
_POPULAR_NEGATIVE_FRACTION = 0.9
_MIN_EXAMPLES = 50
_MAX_IMPRESSION_PAIRS, _MAX_SUBSAMPLED_POSITIVES = 1000, 10


@dataclass(frozen=True)
class BpttChunk:
    """One truncated-backpropagation window of a batch of users, with the pairs inside it."""

    sequences: SequenceBatch
    """Its first user_count outputs are the final hidden states, which start the next chunk."""
    pairs: StructuredArray
    pair_outputs: IntArray
    """For each pair, the index of its output in `sequences`."""


@dataclass(frozen=True)
class PairwiseDataset:
    """All users' read sequences and training pairs."""

    rows: IntArray
    """The article row of each read, concatenated user by user, shape (read_count,)."""
    times: FloatArray
    """The time of each read, shape (read_count,)."""
    lengths: IntArray
    """The number of reads of each user, shape (user_count,)."""
    pairs: StructuredArray
    has_impressions: bool
    """Whether there are enough logged impressions to train on."""

    @property
    def has_enough_data(self) -> bool:
        """Return whether there are enough impressions, or distinct read times, to train on."""
        return self.has_impressions or len(np.unique(self.times)) >= _MIN_EXAMPLES

    def make_bptt_batches(
        self, pairs: StructuredArray, batch_size: int, bptt_length: int
    ) -> list[list[BpttChunk]]:
        """Return batches of `batch_size` users, as consecutive chunks of `bptt_length` reads."""
        max_steps = np.full(len(self.lengths), -1)
        np.maximum.at(max_steps, pairs["user"], pairs["step"])
        user_order = np.argsort(-max_steps, kind="stable")
        user_ranks = np.argsort(user_order)[pairs["user"]]
        pair_order = np.argsort(user_ranks, kind="stable")
        batch_starts = np.arange(0, (max_steps >= 0).sum(), batch_size)
        sequence_starts = np.cumsum(self.lengths) - self.lengths
        batches = []
        for batch_start, pair_indices in zip(
            batch_starts,
            np.split(pair_order, np.searchsorted(user_ranks[pair_order], batch_starts[1:])),
            strict=False,
        ):
            users = user_order[batch_start : batch_start + batch_size]
            chunks = self._iter_chunks(
                sequence_starts[users],
                max_steps[users],
                pairs[pair_indices],
                user_ranks[pair_indices] - batch_start,
                bptt_length,
            )
            batches.append(list(chunks))
        return batches

    def _iter_chunks(
        self,
        sequence_starts: IntArray,
        max_steps: IntArray,
        pairs: StructuredArray,
        pair_users: IntArray,
        bptt_length: int,
    ) -> Iterator[BpttChunk]:
        # Sequences are right-aligned. Impressions cluster at their ends, so each optimizer step
        # then covers many impressions.
        for offset in range(max_steps[0] // bptt_length * bptt_length, -1, -bptt_length):
            start_steps = (max_steps - offset - bptt_length).clip(min=0)
            lengths = (max_steps - offset).clip(min=0) - start_steps
            mask = (max_steps[pair_users] - pairs["step"]) // bptt_length == offset // bptt_length
            steps = pairs["step"][mask] - start_steps[pair_users[mask]]
            # One output per distinct (user, step), encoded as a single integer.
            output_keys, pair_outputs = np.unique(
                pair_users[mask] * (bptt_length + 1) + steps, return_inverse=True
            )
            sequences = SequenceBatch(
                self.rows[concatenate_ranges(sequence_starts + start_steps, lengths)],
                lengths,
                np.r_[np.arange(len(lengths)), output_keys // (bptt_length + 1)],
                np.r_[lengths, output_keys % (bptt_length + 1)],
            )
            yield BpttChunk(sequences, pairs[mask], pair_outputs + len(lengths))


class NegativeSampler:
    """Samples, for a read, a negative from the articles that were available at its time."""

    def __init__(
        self, dataset: PairwiseDataset, published_at: FloatArray, lifetime_seconds: float
    ) -> None:
        read_order = np.argsort(dataset.times, kind="stable")
        self._read_rows, self._read_times = dataset.rows[read_order], dataset.times[read_order]
        self._article_rows = np.argsort(published_at, kind="stable")
        self._published_at = published_at[self._article_rows]
        self._lifetime_seconds = lifetime_seconds

    def resample_negatives(self, pairs: StructuredArray, rng: np.random.Generator) -> None:
        """Overwrite the `negative` field of the sampled pairs in `pairs`, in place."""
        times, positives = (
            pairs["time"][pairs["is_sampled"]],
            pairs["positive"][pairs["is_sampled"]],
        )
        live_ends = np.searchsorted(self._published_at, times, "right").clip(min=1)
        live_starts = np.minimum(
            np.searchsorted(self._published_at, times - self._lifetime_seconds), live_ends - 1
        )
        uniform_rows = self._article_rows[rng.integers(live_starts, live_ends)]
        # Negatives from the most recent reads have the same popularity distribution as the
        # positives, so the model learns preferences rather than popularity.
        read_ends = np.searchsorted(self._read_times, times).clip(min=1)
        popular_rows = self._read_rows[
            rng.integers((read_ends - _POPULARITY_WINDOW_READS).clip(min=0), read_ends)
        ]
        use_popular = (rng.random(len(times)) < _POPULAR_NEGATIVE_FRACTION) & (
            popular_rows != positives
        )
        pairs["negative"][pairs["is_sampled"]] = np.where(use_popular, popular_rows, uniform_rows)


def build_pairwise_dataset(
    histories: Iterable[tuple[Sequence[Event], Sequence[Impression]]],
    row_by_id: Mapping[str, int],
    objective: Objective = "unweighted",
) -> PairwiseDataset:
    """Return the dataset of `histories`, which holds (reads, impressions) for each user.

    Articles that are not in `row_by_id` are skipped.
    """
    rows: list[int] = []
    times: list[float] = []
    lengths: list[int] = []
    pairs = [np.empty(0, PAIR_DTYPE)]
    for user, (all_reads, impressions) in enumerate(histories):
        reads = [read for read in all_reads if read.article_ids[0] in row_by_id]
        read_rows = [row_by_id[read.article_ids[0]] for read in reads]
        read_times = [read.time for read in reads]
        dwell_times = [read.dwell_seconds for read in reads]  # NumPy converts None to NaN.
        impression_pairs = [
            (user, bisect_left(read_times, impression.time), impression.time, *pair, False)
            for impression in impressions
            if impression.clicks
            for pair in _extract_pairs(impression, row_by_id)
        ]
        sampled_pairs = [
            (user, step, time, row, row, 0, 0, 1 / _NEGATIVES_PER_READ, dwell_seconds, True)
            for step, (row, time, dwell_seconds) in enumerate(
                zip(read_rows, read_times, dwell_times, strict=True)
            )
        ]
        pairs += [
            np.array(impression_pairs, PAIR_DTYPE),
            np.array(sampled_pairs, PAIR_DTYPE).repeat(_NEGATIVES_PER_READ),
        ]
        rows += read_rows
        times += read_times
        lengths.append(len(reads))
    all_pairs = np.concatenate(pairs)
    weights, is_sampled = all_pairs["weight"], all_pairs["is_sampled"]
    # Before dwell weighting, the pair weights of each impression sum to 1.
    has_impressions = bool(weights[~is_sampled].sum() >= _MIN_EXAMPLES)
    # Each kind of pair is normalized separately, so that `reader.view_weight` stays their ratio.
    for mask in is_sampled, ~is_sampled:
        weights[mask] = apply_dwell_weights(
            weights[mask], all_pairs["dwell_seconds"][mask], objective
        )
    return PairwiseDataset(
        np.array(rows, np.int64),
        np.array(times),
        np.array(lengths, np.int64),
        all_pairs,
        has_impressions,
    )


def _extract_pairs(
    impression: Impression, row_by_id: Mapping[str, int]
) -> list[tuple[int, int, int, int, float, float | None]]:
    """Return the fields `positive` to `dwell_seconds` of each (clicked, unclicked) pair.

    Their number is quadratic in the list's length, so a huge list is subsampled evenly.
    """
    positives, negatives = [], []
    for id, seen_position in zip(impression.seen_ids, impression.seen_positions, strict=True):
        if id in row_by_id:
            position = min(seen_position, POSITION_COUNT - 1) if impression.ordered else 0
            if id in impression.clicks:
                positives.append((row_by_id[id], position, impression.clicks[id]))
            else:
                negatives.append((row_by_id[id], position))
    if len(positives) * len(negatives) > _MAX_IMPRESSION_PAIRS:
        positives = positives[:: math.ceil(len(positives) / _MAX_SUBSAMPLED_POSITIVES)]
        negatives = negatives[:: math.ceil(len(positives) * len(negatives) / _MAX_IMPRESSION_PAIRS)]
    return [
        (
            positive,
            negative,
            positive_position,
            negative_position,
            1 / (len(positives) * len(negatives)),
            dwell_seconds,
        )
        for positive, positive_position, dwell_seconds in positives
        for negative, negative_position in negatives
    ]
