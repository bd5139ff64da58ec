import pytest

from benchmarks.quality import compute_simulated_aucs

PAPER_ORDER = [("average", "bow-ave"), ("gru", "average"), ("lstm", "average")]


def test_model_ranking_on_a_small_log_matches_paper():
    aucs = compute_simulated_aucs(user_count=600, articles_per_day=150, dimensions=64)
    for better, worse in PAPER_ORDER:
        assert aucs[better].mean > aucs[worse].mean


@pytest.mark.soak
def test_model_ranking_on_a_large_log_is_significant():
    aucs = compute_simulated_aucs()
    for better, worse in PAPER_ORDER:
        assert aucs[better].mean - aucs[better].margin > aucs[worse].mean + aucs[worse].margin
