import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from newsstand.numeric.arrays import top_k_sorted


@given(st.integers(0, 10**6), st.sampled_from([1, 40, 200, 9000]), st.sampled_from([3, 10**6]))
def test_top_k_sorted_equals_a_full_sort_with_ties(seed, count, levels):
    scores = np.random.default_rng(seed).integers(levels, size=8000).astype("f4")
    assert scores[top_k_sorted(scores, count)].tolist() == sorted(scores, reverse=True)[:count]
