import numpy as np

from newsstand.catalogue import CandidatePool
from newsstand.catalogue.vector_table import SharedVectorTable
from newsstand.models.generation import Generation
from newsstand.timestamps import DAY, HOUR
from tests.support.catalogues import (
    NOW,
    build_catalogue,
    make_article,
)


def test_lifetime_depends_on_preset_and_category():
    articles = [
        make_article("news", age=30 * HOUR),
        make_article("food", age=9 * DAY, category="food"),
    ]

    def get_live_ids(catalogue):
        return [
            catalogue.articles[row].id for row in CandidatePool.from_catalogue(catalogue, NOW).rows
        ]

    assert get_live_ids(build_catalogue(articles)) == ["news"]
    assert get_live_ids(build_catalogue(articles, Generation(preset="paper"))) == []
    assert get_live_ids(build_catalogue(articles, category_lifetime_hours={"food": 240})) == [
        "news",
        "food",
    ]


def test_correction_replaces_the_article():
    catalogue = build_catalogue([make_article("a", "Mayor resigns")])
    corrected = make_article("a", "Council denies rumour")
    catalogue.add([(corrected, Generation().make_placeholder_encoding(corrected))])
    assert [
        catalogue.articles[row].title for row in CandidatePool.from_catalogue(catalogue, NOW).rows
    ] == [corrected.title]


def test_shared_vector_table_stores_each_vector_once(tmp_path):
    vectors = np.arange(12, dtype="f4").reshape(4, 3)
    first, second = (SharedVectorTable(3, tmp_path / "table") for _ in range(2))
    first.get_or_insert([10, 11, 12], vectors[:3])
    slots = second.get_or_insert([13, 11], vectors[[3, 1]])
    np.testing.assert_array_equal(second.matrix[slots], vectors[[3, 1]])
    assert first.get_or_insert([13], vectors[3:]).tolist() == [3]
    assert (tmp_path / "table.rows").stat().st_size == vectors.nbytes
