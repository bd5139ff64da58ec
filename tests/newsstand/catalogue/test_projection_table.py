import numpy as np
import pytest

from newsstand.catalogue.projection_table import ProjectionTable
from newsstand.models.projection import CoarseQuantizer, LowRankProjection

BASIS = np.eye(24, dtype="f4")
QUANTIZER = CoarseQuantizer(np.r_[BASIS[:3], -BASIS[:3]], 100, 1000)


def build_table(vectors, quantizer):
    table = ProjectionTable(LowRankProjection(BASIS, BASIS, quantizer))
    for batch in np.split(vectors, [1, 32, 33, 900]):
        table.append(batch)
    return table


@pytest.mark.parametrize("quantizer", [None, QUANTIZER])
def test_shortlist_has_the_best_masked_rows_for_vectors_of_any_norm(quantizer):
    rng = np.random.default_rng(0)
    norms = np.r_[0, 10 ** rng.uniform(-3, 3, 999)]
    vectors = (rng.normal(size=(1000, 24)) * norms[:, None]).astype("f4")
    table, user = build_table(vectors, quantizer), rng.normal(size=24)
    # The last mask is that of a pool from before the last rows were appended.
    for mask in np.ones(1000, bool), rng.random(1000) < 0.1, np.ones(500, bool):
        rows = np.flatnonzero(mask)
        assert sorted(table.find_shortlist(mask, None, user, 1000)) == rows.tolist()
        best_rows = rows[np.argsort(vectors[rows] @ user)[-20:]]
        assert np.isin(best_rows, table.find_shortlist(mask, None, user, 22)).all()


def test_only_the_rows_nearest_to_the_probed_centroids_are_scanned():
    vectors = np.random.default_rng(0).normal(size=(1000, 24)).astype("f4")
    cells = np.linalg.norm(vectors[:, None] - QUANTIZER.centroids, axis=2).argmin(axis=1)
    table = build_table(vectors, QUANTIZER)
    rows = table.find_shortlist(np.ones(1000, bool), np.array([4, 0]), np.ones(24), 1000)
    assert sorted(rows) == np.flatnonzero(np.isin(cells, [0, 4])).tolist()
    assert table.count_by_cell(np.arange(1000)).tolist() == np.bincount(cells).tolist()
