"""The encoding of one article under one generation."""

from dataclasses import dataclass
from typing import TypeGuard

import msgspec
from xxhash import xxh3_64_hexdigest

from newsstand.data.records import Article
from newsstand.numeric.arrays import FloatArray, IntArray


@dataclass(frozen=True, slots=True)
class ArticleEncoding:
    """An article's dense vector, bag of words and lexical vector."""

    content_hash: str
    """The hash of the encoded content. The encoding is stale if the article's hash differs."""
    vector: FloatArray
    """float32, of the generation's dimensions. It may be zero, and is not unit length."""
    word_indices: IntArray
    """int32 vocabulary indices, sorted: the binary bag of words."""
    lexical_vector: bytes
    """The lexical part of the de-duplication vector."""


PENDING_REPLAY_PREFIX = "~"
"""Prefixes a stored `content_hash` until the states of the article's users are replayed."""


def compute_content_hash(article: Article) -> str:
    """Return a hex digest of exactly the fields that the models use as input."""
    content = (
        article.title,
        article.summary,
        article.body,
        article.category,
        article.tags,
        article.source,
    )
    return xxh3_64_hexdigest(msgspec.msgpack.encode(content))


def is_encoding_current(
    encoding: ArticleEncoding | None, article: Article
) -> TypeGuard[ArticleEncoding]:
    """Return whether `encoding` exists and was computed from the article's current content."""
    return encoding is not None and encoding.content_hash.lstrip(
        PENDING_REPLAY_PREFIX
    ) == compute_content_hash(article)
