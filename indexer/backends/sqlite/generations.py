"""Each generation's derived data."""

from collections.abc import Collection, Sequence

import numpy as np

from indexer.backends.sqlite.database import Database, Row
from indexer.store import GenerationStore
from newsstand.data.records import Article
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.projection import LowRankProjection


class SqliteGenerationStore(GenerationStore):
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(
        self, generation: str, dimensions: int, projection: LowRankProjection | None = None
    ) -> None:
        """Do nothing: all generations share the `encodings` and `states` tables."""

    def update_aliases(self, generation: str) -> None:
        """Do nothing: SQLite has no aliases."""

    def drop(self, generation: str) -> None:
        for table in ("encodings", "states"):
            self._db.delete_in_batches(table, "generation = ?", generation)

    def put_encodings(
        self,
        generation: str,
        encoded: Sequence[tuple[Article, ArticleEncoding]],
        projection: LowRankProjection | None = None,
    ) -> None:
        self._db.execute_many(
            "INSERT INTO encodings VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE "
            "SET (revision, digest, vector, words, signature) = (?3, ?4, ?5, ?6, ?7) "
            "WHERE revision <= ?3",
            [
                (generation, article.id, article.revision, *_serialize_encoding(encoding))
                for article, encoding in encoded
            ],
        )

    def get_encodings(self, generation: str, ids: Collection[str]) -> dict[str, ArticleEncoding]:
        rows = self._db.select_in(
            "SELECT article_id, digest, vector, words, signature FROM encodings "
            "WHERE generation = ? AND article_id IN (…)",
            ids,
            generation,
        )
        return {
            id: ArticleEncoding(
                content_hash,
                np.frombuffer(vector, "<f4"),
                np.frombuffer(words, "<i4"),
                lexical_vector,
            )
            for id, content_hash, vector, words, lexical_vector in rows
        }


def _serialize_encoding(encoding: ArticleEncoding) -> Row:
    vector, words = encoding.vector.astype("<f4"), encoding.word_indices.astype("<i4")
    return encoding.content_hash, vector.tobytes(), words.tobytes(), encoding.lexical_vector
