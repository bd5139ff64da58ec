import multiprocessing

import pytest
from prometheus_client import Histogram

from service.metrics.shared_histograms import BUCKET_BOUNDS, SharedHistograms


def test_buckets_match_prometheus_client():
    histograms, reference = (
        SharedHistograms(1),
        Histogram("seconds", "", buckets=BUCKET_BOUNDS, registry=None),
    )
    for seconds in 0, *BUCKET_BOUNDS, *(bound * 1.01 for bound in BUCKET_BOUNDS), 100:
        histograms.observe(("", "", "404"), seconds)
        reference.observe(seconds)
    *buckets, count, total, _ = (sample.value for sample in reference.collect()[0].samples)
    actual = histograms.sum_workers()["", "", "404"]
    assert (actual.cumulative_counts.tolist(), actual.total) == (buckets, count)
    assert actual.sum_seconds == pytest.approx(total)


def test_concurrent_and_successive_processes_lose_no_observations():
    def record_observations(worker_index, names):
        histograms.bind_worker(worker_index)
        for _ in range(5000):
            for name in names:
                histograms.observe((name,), 0.5)

    histograms, context = SharedHistograms(2), multiprocessing.get_context("fork")
    for labels_by_worker in ("ab", "ba"), ("ca", "a"):
        processes = [
            context.Process(target=record_observations, args=arguments)
            for arguments in enumerate(labels_by_worker)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    actual = {
        name: (histogram.total, histogram.sum_seconds)
        for (name,), histogram in histograms.sum_workers().items()
    }
    assert actual == {"a": (20_000, 10_000), "b": (10_000, 5000), "c": (5000, 2500)}
