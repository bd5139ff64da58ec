"""Each generation's derived data: an index of encodings and an index of user states."""

from base64 import b64decode
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from indexer.backends.search.documents import DROPPED_GENERATION_KIND
from indexer.backends.search.index import BulkOperation, Index, make_timestamp_field
from indexer.backends.search.labels import ATTRIBUTE_FIELD, make_attribute_field
from indexer.backends.search.queries import Json
from indexer.backends.search.transport import SearchTransport
from indexer.backends.search.vector_backends import PROJECTION_FIELD, VECTOR_BACKENDS, VectorBackend
from indexer.store import DocumentStore, GenerationStore
from newsstand.data.records import Article
from newsstand.models.encoding import ArticleEncoding
from newsstand.models.projection import LowRankProjection
from newsstand.numeric.arrays import FloatArray

CELL_FIELD = "cell"


class SearchGenerationStore(GenerationStore):
    def __init__(self, transport: SearchTransport, documents: DocumentStore) -> None:
        self._transport, self._documents = transport, documents
        self._has_projections: dict[str, bool] = {}
        self._update_mapping_once = cache(
            lambda id: self.get_encoding_index(id).update_mapping(ATTRIBUTE_FIELD)
        )

    def create(
        self, generation: str, dimensions: int, projection: LowRankProjection | None = None
    ) -> None:
        self._documents.delete(DROPPED_GENERATION_KIND, generation)
        self._create_encoding_index(generation, dimensions, projection)
        self.get_state_index(generation).create()

    def update_aliases(self, generation: str) -> None:
        prefix, actions = self._transport.settings.prefix, []
        for index, alias in (
            (self.get_encoding_index(generation), f"{prefix}-vectors"),
            (self.get_state_index(generation), f"{prefix}-readers"),
        ):
            pattern = f"{index.alias.removesuffix(generation)}*"
            for name, definition in self._transport.request("GET", f"/{pattern}/_alias").items():
                if name == index.name:
                    actions.append({"add": {"index": name, "alias": alias}})
                elif alias in definition["aliases"]:
                    actions.append({"remove": {"index": name, "alias": alias}})
        if actions:
            # A concurrent call may already have moved an alias.
            self._transport.request(
                "POST",
                "/_aliases",
                {"actions": actions},
                batch=True,
                ignored_errors=["aliases_not_found_exception"],
            )

    def drop(self, generation: str) -> None:
        self._documents.put(DROPPED_GENERATION_KIND, generation, b"{}")
        self.get_encoding_index(generation).drop()
        self.get_state_index(generation).drop()

    def put_encodings(
        self,
        generation: str,
        encoded: Sequence[tuple[Article, ArticleEncoding]],
        projection: LowRankProjection | None = None,
    ) -> None:
        def create_index() -> None:
            if not self.is_dropped(generation):
                self._create_encoding_index(generation, encoded[0][1].vector.size, projection)

        if any(article.attributes for article, _ in encoded):
            self._update_mapping_once(generation)
        index = self.get_encoding_index(generation)
        # Not cached: a restore recreates the index of an earlier version with the field.
        if projection and encoded and index.has_field(PROJECTION_FIELD) is False:
            projection = None
        operations = [
            BulkOperation(
                article.id,
                self._serialize_encoding(article, encoding, projection),
                revision=article.revision,
            )
            for article, encoding in encoded
        ]
        index.write(operations, refresh=True, create_index=create_index)

    def get_encodings(self, generation: str, ids: Collection[str]) -> dict[str, ArticleEncoding]:
        documents = self.get_encoding_index(generation).get_many(
            ids, ["digest", "vector", "words", "signature"]
        )
        return {
            id: ArticleEncoding(
                source["digest"],
                np.frombuffer(b64decode(source["vector"]), "<f4"),
                np.array(source.get("words", ()), np.int32),
                b64decode(source["signature"]),
            )
            for id, (source, _) in documents.items()
        }

    def has_projections(self, generation: str) -> bool:
        """Return whether the generation's index was created with projected vectors."""
        if generation not in self._has_projections:
            has_field = self.get_encoding_index(generation).has_field(PROJECTION_FIELD)
            if has_field is None:
                return False
            self._has_projections[generation] = has_field
        return self._has_projections[generation]

    def get_vector_backend(self) -> VectorBackend:
        """Return the vector backend that was selected for the connected engine."""
        return VECTOR_BACKENDS[self._transport.get_connection().vector_backend]

    def get_encoding_index(self, generation: str) -> Index:
        """Return the generation's index of article encodings, which may not exist yet."""
        return Index(self._transport, f"encodings-{generation}", "encodings")

    def get_state_index(self, generation: str) -> Index:
        """Return the generation's index of user states, which may not exist yet."""
        return Index(self._transport, f"states-{generation}", "states")

    def is_dropped(self, generation: str) -> bool:
        """Return whether the generation was dropped, so that a write must not recreate it."""
        return bool(self._documents.get_many(DROPPED_GENERATION_KIND, [generation]))

    def _create_encoding_index(
        self, generation: str, dimensions: int, projection: LowRankProjection | None
    ) -> None:
        backend, rank = self.get_vector_backend(), projection.rank if projection else 0
        properties = backend.get_properties(dimensions, rank) if dimensions else {}
        if not projection:
            properties.pop(PROJECTION_FIELD, None)
        self.get_encoding_index(generation).create(properties)

    def _serialize_encoding(
        self, article: Article, encoding: ArticleEncoding, projection: LowRankProjection | None
    ) -> Json:
        vector, backend = encoding.vector.astype("<f4"), self.get_vector_backend()
        return {
            **make_timestamp_field(article.effective_published_at),
            "id": article.id,
            "title": article.title,
            "category": article.category,
            "tags": article.tags,
            "source": article.source,
            **make_attribute_field(article),
            "born": article.effective_published_at,
            "expires_at": article.expires_at,
            "withdrawn": article.withdrawn,
            **(backend.serialize_vector(vector) if vector.size else {}),
            **(self._serialize_projection(vector, projection) if projection else {}),
            "digest": encoding.content_hash,
            "vector": vector.tobytes(),
            "words": encoding.word_indices.tolist(),
            "signature": encoding.lexical_vector,
        }

    def _serialize_projection(self, vector: FloatArray, projection: LowRankProjection) -> Json:
        projected = vector @ projection.article_basis
        fields = self.get_vector_backend().serialize_projection(projected)
        if projection.quantizer:
            fields[CELL_FIELD] = str(projection.quantizer.assign_cells(projected[None])[0])
        return fields
