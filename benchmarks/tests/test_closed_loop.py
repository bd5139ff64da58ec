"""A small seeded run of benchmarks/closed_loop.py."""

import pytest

from benchmarks.closed_loop import run_experiment, run_feedback_loop


@pytest.mark.soak
def test_default_has_positive_ctr_lift_over_bow():
    report = run_experiment(user_count=700, days=3)
    assert report.segments["all"][1].metrics["ctr"].low > 0
    assert not report.has_sample_ratio_mismatch


@pytest.mark.parametrize(
    ("user_count", "round_count", "min_coverage"),
    [(120, 2, 0.8), pytest.param(300, 3, 0.9, marks=pytest.mark.soak)],
)
def test_retraining_on_own_log_preserves_ctr_and_coverage(user_count, round_count, min_coverage):
    default, trending = (
        run_feedback_loop(policy_name, user_count, round_count)
        for policy_name in ("default", "trending")
    )
    assert default[-1].ctr > 0.85 * default[0].ctr
    assert all(
        result.ctr > baseline.ctr for result, baseline in zip(default, trending, strict=True)
    )
    assert min(result.coverage for result in default) > min_coverage
