from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from newsstand.data.requests import RankingPolicy
from newsstand.reranking.deduplication import (
    CosineDeduplicator,
)
from newsstand.reranking.page_builder import PageBuilder
from newsstand.reranking.similarity import compute_similarities, make_duplicate_index
from newsstand.text.hashed_tfidf import LEXICAL_VECTOR_DTYPE
from newsstand.timestamps import DAY
from tests.support.catalogues import (
    build_catalogue,
    get_feed_ids,
    make_article,
    make_event,
)
from tests.support.trained_dataset import get_newsroom, get_training_result


def test_duplicate_of_a_read_or_disliked_article_is_skipped():
    titles = ["Zorblat Quexxon buys Vimmerly", "Vimmerly bought: Zorblat Quexxon", "Rain due"]
    catalogue = build_catalogue(
        [make_article(str(n), title) for n, title in enumerate(titles)],
        get_training_result().generation,
        duplicate_threshold=0.45,
    )
    assert get_feed_ids(catalogue, [make_event("click", "0")]) == ["2"]
    assert get_feed_ids(catalogue, [make_event("dislike", "0", age=3 * DAY)]) == ["2"]
    assert (
        len(
            get_feed_ids(
                catalogue, [make_event("click", "0")], policy=RankingPolicy(deduplicate=False)
            )
        )
        == 2
    )


def compute_reference_similarity(catalogue, first, second):
    a, b = (get_training_result().encodings[catalogue.articles[row].id] for row in (first, second))
    first_terms, second_terms = (
        dict(zip(*np.frombuffer(encoding.lexical_vector, LEXICAL_VECTOR_DTYPE)[0], strict=True))
        for encoding in (a, b)
    )
    lexical = sum(weight * second_terms.get(term, 0) for term, weight in first_terms.items())
    semantic = a.vector @ b.vector / np.linalg.norm(a.vector) / np.linalg.norm(b.vector)
    weight = catalogue.generation.semantic_weight
    return (1 - weight) * lexical + weight * semantic


@given(st.randoms(use_true_random=True), st.sampled_from([0.2, 0.35, 0.6]), st.integers(1, 25))
def test_deduplication_equals_brute_force(trained_pool, rng, threshold, size):
    catalogue, (context_row, *ranking) = (
        trained_pool.catalogue,
        rng.sample(trained_pool.rows.tolist(), 60),
    )
    selected, skipped = [context_row], []
    for row in ranking:
        if len(selected) <= size:
            cosine, closest = max(
                (compute_reference_similarity(catalogue, row, other), other) for other in selected
            )
            skipped.append((row, closest)) if cosine > threshold else selected.append(row)

    page = PageBuilder(catalogue, size, CosineDeduplicator(catalogue, threshold, [context_row]), {})
    page.add_ranked(ranking, [0.0] * len(ranking))

    assert [item.row for item in page.items] == selected[1:]
    assert [(row, other_row) for row, other_row, _ in page.skipped.values()] == skipped


def test_zero_vector_has_zero_similarity():
    generation = replace(get_training_result().generation, semantic_weight=1.0)
    wordless = [make_article("a", "?!"), make_article("b", "…"), get_newsroom().articles[0]]
    assert not compute_similarities(
        make_duplicate_index(build_catalogue(wordless, generation)),
        np.arange(2),
        np.arange(3),
        -1.0,
    ).any()
