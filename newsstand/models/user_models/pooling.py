"""Models where u is α times the pooled vectors of the reads (Okura et al., sections 2.2, 4.2)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import sparse

from newsstand.models.user_models.base import SequenceBatch, UserModel
from newsstand.numeric.array_backend import Weights
from newsstand.numeric.arrays import ArrayLike, FloatArray, concatenate_ranges


class PoolingUserModel(UserModel):
    """u = α ⊙ Σ βᵗ⁻ⁱ aᵢ / Σ βᵗ⁻ⁱ. The hidden state is the numerator's sum, then the denominator."""

    beta: ClassVar[float] = 1.0

    @classmethod
    def init_weights(
        cls, articles: ArrayLike, hidden_size: int, rng: np.random.Generator
    ) -> Weights:
        """Return α = 1, shape (dimensions,)."""
        return {"alpha": np.ones(articles.shape[1], np.float32)}

    def get_initial_states(self, user_count: int) -> ArrayLike:
        """Return zeros, shape (user_count, dimensions + 1)."""
        return self.backend.from_numpy(
            np.zeros((user_count, len(self.weights["alpha"]) + 1), np.float32)
        )

    def compute_states(
        self, hidden_states: ArrayLike, articles: ArrayLike, batch: SequenceBatch
    ) -> ArrayLike:
        """Return the decayed sums at each output, shape (output_count, dimensions + 1)."""
        backend, steps = self.backend, batch.output_steps
        read_indices = concatenate_ranges(batch.starts[batch.output_users], steps)
        ages = -concatenate_ranges(1 - steps, steps)
        read_weights = sparse.csr_array(
            (
                (self.beta**ages).astype(np.float32),
                batch.rows[read_indices],
                np.r_[0, np.cumsum(steps)],
            ),
            shape=(len(steps), articles.shape[0]),
        )
        weight_sums = backend.from_numpy(read_weights.sum(axis=1).astype(np.float32)[:, None])
        state_decay = backend.from_numpy((self.beta**steps).astype(np.float32)[:, None])
        increments = backend.concatenate(
            [backend.sparse_matmul(read_weights, articles), weight_sums], 1
        )
        return state_decay * backend.take_rows(hidden_states, batch.output_users) + increments

    def compute_user_vectors(self, hidden_states: ArrayLike) -> ArrayLike:
        """Return α times the weighted mean, shape (user_count, dimensions)."""
        return self.weights["alpha"] * hidden_states[:, :-1] / hidden_states[:, -1:].clip(min=1)


class AverageUserModel(PoolingUserModel):
    """The mean of the article vectors."""

    name = "average"


class DecayUserModel(PoolingUserModel):
    """The exponentially decayed mean of the article vectors."""

    name = "decay"
    beta = 0.9


class BowPoolingUserModel(PoolingUserModel):
    """Pooling over bags of words. The hidden state is sparse, so only non-zeros are stored."""

    uses_bag_of_words = True
    _ENTRY_DTYPE = np.dtype([("index", "<u4"), ("value", "<f4")])

    def pack_state(self, hidden_state: FloatArray) -> bytes:
        """Return the non-zero entries as packed (index, value) records."""
        indices = np.flatnonzero(hidden_state != 0)
        entries = np.empty(len(indices), self._ENTRY_DTYPE)
        entries["index"], entries["value"] = indices, hidden_state[indices]
        return entries.tobytes()

    def unpack_state(self, packed: bytes | None) -> FloatArray:
        """Return the dense hidden state, shape (vocabulary_size + 1,)."""
        entries = np.frombuffer(packed or b"", self._ENTRY_DTYPE)
        hidden_state: FloatArray = self.get_initial_states(1)[0]
        hidden_state[entries["index"]] = entries["value"]
        return hidden_state


class BowAverageUserModel(BowPoolingUserModel):
    """The mean of the bags of words."""

    name = "bow-ave"


class BowDecayUserModel(BowPoolingUserModel):
    """The exponentially decayed mean of the bags of words."""

    name = "bow-dec"
    beta = 0.9


class BowUserModel(BowPoolingUserModel):
    """u = α ⊙ max xᵢ. The maximum of binary vectors is 1 wherever their sum is not 0."""

    name = "bow"

    def compute_user_vectors(self, hidden_states: ArrayLike) -> ArrayLike:
        """Return α for the words read and 0 elsewhere, shape (user_count, vocabulary_size)."""
        return self.weights["alpha"] * (hidden_states[:, :-1] > 0)

    def update_packed_states(
        self, packed: Sequence[bytes | None], articles: ArrayLike, batch: SequenceBatch
    ) -> list[bytes]:
        """Return each user's updated state as a bitset of words, in which a read only sets bits."""
        empty_bitset = bytes(len(self.weights["alpha"]) // 8 + 1)
        bits = np.frombuffer(bytearray().join(data or empty_bitset for data in packed), np.uint8)
        word_counts = np.diff(articles.indptr)[batch.rows]
        word_indices = articles.indices[
            concatenate_ranges(articles.indptr[batch.rows], word_counts)
        ]
        byte_offsets = np.repeat(np.arange(len(packed)) * len(empty_bitset), batch.lengths).repeat(
            word_counts
        )
        np.bitwise_or.at(
            bits, byte_offsets + word_indices // 8, (128 >> word_indices % 8).astype(np.uint8)
        )
        return [data.tobytes() for data in bits.reshape(len(packed), -1)]

    def unpack_state(self, packed: bytes | None) -> FloatArray:
        """Return the bitset as floats, shape (vocabulary_size + 1,)."""
        bits = np.frombuffer(packed or b"\0", np.uint8)
        return np.unpackbits(bits, count=len(self.weights["alpha"]) + 1).astype(np.float32)
