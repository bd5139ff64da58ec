"""The interface of a user model, and its batched input."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from newsstand.numeric.array_backend import NUMPY, ArrayBackend, Weights
from newsstand.numeric.arrays import ArrayLike, FloatArray, IntArray


@dataclass(frozen=True)
class SequenceBatch:
    """Several users' read sequences, and the steps at which to output their hidden states."""

    rows: IntArray
    """Rows of the article matrix: the users' read sequences, concatenated."""
    lengths: IntArray
    """The length of each user's sequence."""
    output_users: IntArray
    """For each output, the index of its user."""
    output_steps: IntArray
    """For each output, the number of that user's reads that precede it."""

    @classmethod
    def from_sequences(cls, sequences: Sequence[Sequence[int]]) -> "SequenceBatch":
        """Return a batch with one output at the end of each sequence."""
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        rows = np.array([row for sequence in sequences for row in sequence], np.int64)
        return cls(rows, lengths, np.arange(len(lengths)), lengths)

    @property
    def starts(self) -> IntArray:
        """Return each sequence's offset in `rows`, shape (user_count,)."""
        return np.cumsum(self.lengths) - self.lengths


class UserModel(ABC):
    """A user's hidden state is one vector, which determines both u and the next state."""

    name: ClassVar[str]
    uses_bag_of_words: ClassVar[bool] = False
    """Whether articles are the bags of words x, rather than the encoder's vectors h."""

    def __init__(self, weights: Weights, backend: ArrayBackend = NUMPY) -> None:
        self.weights = weights
        self.backend = backend

    @classmethod
    @abstractmethod
    def init_weights(
        cls, articles: ArrayLike, hidden_size: int, rng: np.random.Generator
    ) -> Weights:
        """Return initial weights for an article matrix of shape (article_count, dimensions)."""

    @abstractmethod
    def get_initial_states(self, user_count: int) -> ArrayLike:
        """Return the hidden states of users with no reads, shape (user_count, state_size)."""

    @abstractmethod
    def compute_states(
        self, hidden_states: ArrayLike, articles: ArrayLike, batch: SequenceBatch
    ) -> ArrayLike:
        """Return the hidden state at each output of `batch`, shape (output_count, state_size).

        `hidden_states` holds the starting states, shape (user_count, state_size).
        """

    @abstractmethod
    def compute_user_vectors(self, hidden_states: ArrayLike) -> ArrayLike:
        """Return the user vectors u, shape (user_count, dimensions)."""

    def update_packed_states(
        self, packed: Sequence[bytes | None], articles: ArrayLike, batch: SequenceBatch
    ) -> list[bytes]:
        """Return each user's packed state after the reads in `batch`, which has one output each."""
        previous_states = np.array([self.unpack_state(data) for data in packed])
        return [
            self.pack_state(hidden_state)
            for hidden_state in self.compute_states(previous_states, articles, batch)
        ]

    def pack_state(self, hidden_state: FloatArray) -> bytes:
        """Return the hidden state as little-endian float32 bytes."""
        return hidden_state.astype("<f4").tobytes()

    def unpack_state(self, packed: bytes | None) -> FloatArray:
        """Return the hidden state, shape (state_size,); the initial state for None."""
        return self.get_initial_states(1)[0] if packed is None else np.frombuffer(packed, "<f4")
