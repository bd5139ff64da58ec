"""The full-text index of articles. Its row ids are `articles.seq`.

A search reads a bounded number of postings, whereas FTS5's own ranking scores every match.
"""

import math
from collections.abc import Mapping

import numpy as np

from indexer.backends.sqlite.database import Database
from newsstand.data.records import Article
from newsstand.numeric.arrays import top_k_sorted
from newsstand.text.search_terms import extract_lead, normalize_search_text

_MAX_POSTINGS_PER_TERM = 2500


def search_terms(database: Database, weights_by_word: Mapping[str, float], limit: int) -> list[int]:
    """Return the `seq` of up to `limit` articles, by descending sum of weight × IDF."""
    ((last_seq,),) = database.select("SELECT coalesce(max(seq), 0) FROM articles")
    postings, weights = [np.zeros(0, np.int64)], [0.0]
    for word, weight in weights_by_word.items():
        ((text,),) = database.select(
            "SELECT coalesce(group_concat(rowid), '') FROM "
            "(SELECT rowid FROM article_terms(?) ORDER BY rowid DESC LIMIT ?)",
            f'"{word}"',
            _MAX_POSTINGS_PER_TERM,
        )
        if len(seqs := np.fromstring(text, np.int64, sep=",")):
            # A truncated list gives the term's frequency among the rows that it spans.
            span = last_seq - seqs.min() * (len(seqs) == _MAX_POSTINGS_PER_TERM)
            postings.append(seqs)
            weights.append(weight * math.log(1 + max(span / len(seqs), 1)))
    seqs, indices = np.unique(np.concatenate(postings), return_inverse=True)
    scores = np.bincount(indices, np.repeat(weights, [*map(len, postings)])).astype(float)
    return list(seqs[::-1][top_k_sorted(scores[::-1], limit)].tolist())  # Ties go to the newer.


def format_terms(article: Article) -> str:
    """Return the text that is indexed for `article`."""
    return normalize_search_text(f"{article.title} {extract_lead(article)}")
