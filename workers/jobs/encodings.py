"""Computing article encodings, and storing those whose users still need a replay."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from indexer.store import Store
from newsstand.data.records import Article
from newsstand.models.encoding import PENDING_REPLAY_PREFIX, ArticleEncoding, is_encoding_current
from newsstand.models.generation import Generation
from workers.jobs.dead_letters import run_with_bisection

EncodedArticles = list[tuple[Article, ArticleEncoding]]


def encode_batch(
    store: Store, generation: Generation, articles: Iterable[Article]
) -> EncodedArticles:
    """Return (article, encoding) pairs. An article that fails is dead-lettered and omitted."""
    articles_by_id = {article.id: article for article in articles}

    def encode(ids: Sequence[str]) -> EncodedArticles:
        batch = [articles_by_id[id] for id in ids]
        return list(zip(batch, generation.encode_articles(batch), strict=True))

    return [
        pair
        for pairs in run_with_bisection(store, "article", list(articles_by_id), encode)
        for pair in pairs
    ]


def put_pending_encodings(store: Store, generation: Generation, encoded: EncodedArticles) -> None:
    """Store encodings marked so that `encode_articles` replays their users, even after a crash."""
    pending = [
        (article, replace(encoding, content_hash=PENDING_REPLAY_PREFIX + encoding.content_hash))
        for article, encoding in encoded
    ]
    store.generations.put_encodings(generation.id, pending, generation.projection)


def get_current_encodings(
    store: Store, generation: Generation, articles: Mapping[str, Article]
) -> dict[str, ArticleEncoding]:
    """Return encodings by article id, computing those that are stale, pending or never stored."""
    stored = store.generations.get_encodings(generation.id, articles)
    current = {
        id: encoding
        for id, encoding in stored.items()
        if is_encoding_current(encoding, articles[id])
    }
    encoded = encode_batch(
        store, generation, (articles[id] for id in articles if id not in current)
    )
    put_pending_encodings(store, generation, encoded)
    return current | {article.id: encoding for article, encoding in encoded}
