"""`gru` training throughput, against `torch.nn.GRU` run on the last 50 reads per impression."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from benchmarks.sample import Sample
from newsstand.catalogue import EncodingTable
from newsstand.data.interaction_log import InteractionLog
from newsstand.numeric.arrays import concatenate_ranges
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.training.base_models import UserModelTrainer
from newsstand.training.options import TrainingOptions

BASELINE_MAX_READS, BASELINE_BATCH_SIZE, BASELINE_BATCH_COUNT = 50, 128, 60


def measure(sample: Sample) -> Iterator[str]:
    """Yield the throughput of both implementations, in impressions per second.

    Both train with Adam and the same layer sizes, on logged impressions only, over four weeks
    of history.
    """
    newsroom = Newsroom(NewsroomConfig(seed=7, readers=1500, days=28))
    log = InteractionLog.from_events(newsroom.articles, list(newsroom.events()))
    settings = sample.context.settings.with_overrides(
        {"reader": {"view_weight": 0, "epochs": 2}, "blend": {"objective": "unweighted"}}
    )
    generation = replace(sample.snapshot.generation, history_start=0)
    trainer = UserModelTrainer(generation, log, EncodingTable(generation, log.articles), settings)
    pairs = trainer.dataset.pairs[~trainer.dataset.pairs["is_sampled"]]

    # Only the second epoch is timed, including its validation pass. It trains on 85% of the pairs.
    epoch_ends: list[float] = []
    trainer.fit(
        "gru", TrainingOptions(on_progress=lambda _: epoch_ends.append(time.perf_counter()))
    )
    rate = 0.85 * pairs["weight"].sum() / (epoch_ends[1] - epoch_ends[0])
    baseline_rate = _measure_baseline_rate(trainer, pairs, settings.reader.memory)
    yield (
        f"{rate:,.0f} impressions/s, torch.nn.GRU {baseline_rate:,.0f} impressions/s, "
        f"ratio {rate / baseline_rate:.1f}"
    )


def _measure_baseline_rate(trainer: UserModelTrainer, pairs: np.ndarray, hidden_size: int) -> float:
    dataset, article_vectors = trainer.dataset, torch.as_tensor(trainer.article_vectors)
    sequence_starts = np.cumsum(dataset.lengths) - dataset.lengths
    # The pairs of one impression are contiguous and have the same time.
    pair_starts = np.flatnonzero(np.r_[True, np.diff(pairs["time"]) != 0])
    pair_counts = np.diff(np.r_[pair_starts, len(pairs)])
    gru = torch.nn.GRU(article_vectors.shape[1], hidden_size)
    output_layer = torch.nn.Linear(hidden_size, article_vectors.shape[1])
    optimizer = torch.optim.Adam([*gru.parameters(), *output_layer.parameters()], fused=True)
    impressions = np.random.default_rng(0).permutation(np.flatnonzero(pairs["step"][pair_starts]))
    impression_count = BASELINE_BATCH_SIZE * BASELINE_BATCH_COUNT

    start_time = time.perf_counter()
    for batch in impressions[:impression_count].reshape(-1, BASELINE_BATCH_SIZE):
        steps = pairs["step"][pair_starts[batch]]
        batch_pairs = pairs[concatenate_ranges(pair_starts[batch], pair_counts[batch])]
        lengths = np.minimum(steps, BASELINE_MAX_READS)
        starts = sequence_starts[pairs["user"][pair_starts[batch]]] + steps - lengths
        rows = dataset.rows[starts + np.minimum(np.arange(lengths.max())[:, None], lengths - 1)]
        packed = torch.nn.utils.rnn.pack_padded_sequence(
            article_vectors[rows], lengths, enforce_sorted=False
        )
        user_vectors = torch.tanh(output_layer(gru(packed)[1][0])).repeat_interleave(
            torch.as_tensor(pair_counts[batch]), 0
        )
        differences = (
            article_vectors[batch_pairs["positive"].copy()]
            - article_vectors[batch_pairs["negative"].copy()]
        )
        margins = (user_vectors * differences).sum(1)
        optimizer.zero_grad()
        (-logsigmoid(margins) * torch.as_tensor(batch_pairs["weight"].copy())).sum().backward()
        optimizer.step()
    return impression_count / (time.perf_counter() - start_time)
