"""The two ways to index and score a vector."""

import struct
from typing import Protocol

import numpy as np

import es_mappings
from indexer.backends.search.queries import Json, all_of
from newsstand.models.projection import get_shortlist_size
from newsstand.numeric.arrays import FloatArray, IntArray

MAX_HITS = 10_000
PROJECTION_FIELD = "projection"

# 127 × 4,000 × 4,096 dimensions fits the script's 32-bit sum.
_QUERY_LEVELS = 4000
_CODE_POINT_OFFSET = 8192


class VectorBackend(Protocol):
    def get_properties(self, dimensions: int, rank: int) -> Json:
        """Return the mapping of a vector of `dimensions`, and of its projection of `rank`."""

    def serialize_vector(self, vector: FloatArray) -> Json:
        """Return the fields to add to an encoding document."""

    def serialize_projection(self, projected: FloatArray) -> Json:
        """Return the field for an article's projected vector."""

    def build_search(
        self, scope: Json, vector: FloatArray, limit: int, projected: FloatArray | None
    ) -> Json:
        """Return a search body that scores the articles matching the `scope` query.

        With `projected`, the projection of `vector`, only a shortlist is scored exactly.
        """


class DenseVectorBackend:
    """Elasticsearch's `dense_vector` field, unindexed to avoid quantization and normalization."""

    def get_properties(self, dimensions: int, rank: int) -> Json:
        properties = _load_properties("dense_vector")
        properties["embedding"]["dims"], properties[PROJECTION_FIELD]["dims"] = dimensions, rank
        return properties

    def serialize_vector(self, vector: FloatArray) -> Json:
        return {"embedding": vector.tolist()}

    def serialize_projection(self, projected: FloatArray) -> Json:
        return {PROJECTION_FIELD: projected.tolist()}

    def build_search(
        self, scope: Json, vector: FloatArray, limit: int, projected: FloatArray | None
    ) -> Json:
        scope = _require_field("embedding", scope)
        if projected is None:
            return {"query": script_score_query(scope, "dense_vector", vector=vector.tolist())}
        return {
            "query": script_score_query(scope, "dense_projection", vector=projected.tolist()),
            "rescore": _build_rescore("dense_vector", vector, get_shortlist_size(limit)),
        }


class BinaryVectorBackend:
    """Binary fields, for any engine: a shortlist by int8 vectors, then exact rescoring."""

    def get_properties(self, dimensions: int, rank: int) -> Json:
        return _load_properties("binary")

    def serialize_vector(self, vector: FloatArray) -> Json:
        return {"coarse": _pack_int8(vector)}

    def serialize_projection(self, projected: FloatArray) -> Json:
        return {PROJECTION_FIELD: _pack_int8(projected)}

    def build_search(
        self, scope: Json, vector: FloatArray, limit: int, projected: FloatArray | None
    ) -> Json:
        field, query_vector, window_size = (
            ("coarse", vector, 2 * limit + 100)
            if projected is None
            else (PROJECTION_FIELD, projected, get_shortlist_size(limit))
        )
        levels, _ = _quantize(query_vector, _QUERY_LEVELS)
        encoded_levels = "".join(map(chr, (levels + _CODE_POINT_OFFSET).tolist()))
        return {
            "query": script_score_query(
                _require_field("coarse", scope), "binary_coarse", field=field, levels=encoded_levels
            ),
            "rescore": _build_rescore("binary_exact", vector, window_size),
        }


VECTOR_BACKENDS: dict[str, VectorBackend] = {
    "dense_vector": DenseVectorBackend(),
    "binary": BinaryVectorBackend(),
}


def script_score_query(query: Json, script_name: str, **params: object) -> Json:
    """Return a query that scores the matches of `query` with a script from `es_mappings`."""
    return {
        "script_score": {
            "query": query,
            "script": {"source": es_mappings.load_script(script_name), "params": params},
        }
    }


def to_inner_product(score: float) -> float:
    """Return the inner product that `score.painless` mapped to the positive `score`."""
    return score - 1 if score >= 1 else 1 - 1 / score


def _build_rescore(script_name: str, vector: FloatArray, window_size: int) -> Json:
    """Return a clause that replaces the scores of each shard's best `window_size` hits."""
    exact_query = script_score_query({"match_all": {}}, script_name, vector=vector.tolist())
    return {
        "window_size": min(window_size, MAX_HITS),
        "query": {"rescore_query": exact_query, "query_weight": 0},
    }


def _require_field(field: str, scope: Json) -> Json:
    """Exclude documents without `field`, since one would fail the whole search."""
    return all_of(scope, {"exists": {"field": field}})


def _load_properties(backend_name: str) -> Json:
    return dict(es_mappings.load_template(f"vectors_{backend_name}")["mappings"]["properties"])


def _pack_int8(vector: FloatArray) -> bytes:
    levels, step = _quantize(vector, 127)
    return levels.astype(np.int8).tobytes() + struct.pack("<f", step)


def _quantize(vector: FloatArray, levels: int) -> tuple[IntArray, float]:
    step = float(np.abs(vector).max()) / levels or 1.0
    return np.rint(vector.astype(np.float64) / step).astype(np.int32), step
