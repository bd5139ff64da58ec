"""Ranking metrics of one impression. `scores` and `clicked` have shape (article_count,).

Ties get the expected value over random orders, so that no ranker benefits from the input order.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import compress

from newsstand.numeric.arrays import BoolArray, FloatArray


class ClickRanks:
    """For each click, the ranks from 1 that it shares with the articles of equal score."""

    def __init__(self, scores: FloatArray, clicked: BoolArray) -> None:
        # Lists are short, so Python is several times faster here than NumPy.
        keys = (-scores).tolist()
        sorted_keys, self._article_count = sorted(keys), len(keys)
        self._ties = [
            range(bisect_left(sorted_keys, key) + 1, bisect_right(sorted_keys, key) + 1)
            for key in compress(keys, clicked.tolist())
        ]

    @property
    def has_both_classes(self) -> bool:
        """Whether some articles were clicked and some were not, as every metric requires."""
        return 0 < len(self._ties) < self._article_count

    def compute_auc(self) -> float:
        """Return the fraction of (clicked, unclicked) pairs ranked correctly; a tie counts half."""
        ties = self._ties
        # The Mann-Whitney statistic: how far the clicks' mean ranks are below the top ranks.
        inversion_count = sum((tie[0] + tie[-1]) / 2 - best for best, tie in enumerate(ties, 1))
        return 1 - inversion_count / (len(ties) * (self._article_count - len(ties)))

    def compute_first_click_mrr(self) -> float:
        """Return the reciprocal rank of the highest-ranked click: the paper's MRR."""
        top_tie = min(self._ties, key=lambda tie: tie.start)
        total, no_click_probability = 0.0, 1.0
        for rank in top_tie:
            click_probability = self._ties.count(top_tie) / (top_tie.stop - rank)
            total += no_click_probability * click_probability / rank
            no_click_probability *= 1 - click_probability
        return total

    def compute_all_clicks_mrr(self) -> float:
        """Return the mean reciprocal rank over all clicks: the MRR of MIND and EB-NeRD."""
        return sum(1 / rank / len(tie) for tie in self._ties for rank in tie) / len(self._ties)

    def compute_ndcg(self, k: int | None = None) -> float:
        """Return the nDCG over the top `k` ranks, or over all ranks if `k` is None."""
        ties, max_rank = self._ties, k or self._article_count
        gain = sum(
            1 / math.log2(rank + 1) / len(tie) for tie in ties for rank in tie if rank <= max_rank
        )
        ideal_ranks = range(1, min(len(ties), max_rank) + 1)
        return gain / sum(1 / math.log2(rank + 1) for rank in ideal_ranks)


def compute_auc(scores: FloatArray, clicked: BoolArray) -> float:
    """Return `ClickRanks.compute_auc`, for a caller that needs no other metric."""
    return ClickRanks(scores, clicked).compute_auc()
