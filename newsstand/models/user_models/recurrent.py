"""The recurrent models of Okura et al., section 4.3.

They differ from torch's: this LSTM feeds back its output and has peephole connections, and this
GRU applies r before the matrix product. Gates with the same input share one concatenated matrix.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from newsstand.models.user_models.base import SequenceBatch, UserModel
from newsstand.numeric.array_backend import Weights
from newsstand.numeric.arrays import ArrayLike, FloatArray, concatenate_ranges

_INIT_ARTICLE_COUNT = 20_000


class RecurrentUserModel(UserModel):
    """A model that updates the hidden state with one `step` per read."""

    @abstractmethod
    def step(self, input_projection: ArrayLike, hidden_state: ArrayLike) -> ArrayLike:
        """Return the next hidden states, shape (user_count, state_size).

        `input_projection` is W aₜ + b for all gates, concatenated.
        """

    def get_initial_states(self, user_count: int) -> ArrayLike:
        """Return the learned initial state for each user, shape (user_count, state_size)."""
        return self.backend.take_rows(self.weights["start"], np.zeros(user_count, np.int64))

    def compute_states(
        self, hidden_states: ArrayLike, articles: ArrayLike, batch: SequenceBatch
    ) -> ArrayLike:
        """Return the hidden state at each output of `batch`, shape (output_count, state_size)."""
        backend, weights = self.backend, self.weights
        # With the longest sequence first, the active sequences at any step are the first rows.
        order = np.argsort(-batch.lengths, kind="stable")
        active_counts = np.searchsorted(
            -batch.lengths[order], -np.arange(batch.lengths.max(initial=0))
        )
        users = order[concatenate_ranges(np.zeros_like(active_counts), active_counts)]
        rows_by_step = batch.rows[
            batch.starts[users] + np.repeat(np.arange(len(active_counts)), active_counts)
        ]
        unique_rows, inverse_indices = np.unique(rows_by_step, return_inverse=True)
        input_projections = backend.take_rows(
            backend.take_rows(articles, unique_rows) @ weights["input"] + weights["bias"],
            inverse_indices,
        )

        states_by_step = [backend.take_rows(hidden_states, order)]
        for input_projection in (
            backend.split(input_projections, active_counts.tolist(), 0)
            if len(active_counts)
            else ()
        ):
            hidden_state = states_by_step[-1]
            states_by_step.append(
                self.step(
                    input_projection,
                    hidden_state
                    if len(hidden_state) == len(input_projection)
                    else hidden_state[: len(input_projection)],
                )
            )

        step_starts = np.cumsum([0, len(order), *active_counts])
        output_indices = step_starts[batch.output_steps] + np.argsort(order)[batch.output_users]
        return backend.take_rows(backend.concatenate(states_by_step, 0), output_indices)


class RnnUserModel(RecurrentUserModel):
    """A simple RNN, whose hidden state is u."""

    name = "rnn"

    @classmethod
    def init_weights(
        cls, articles: ArrayLike, hidden_size: int, rng: np.random.Generator
    ) -> Weights:
        """Return random weights. `hidden_size` is unused."""
        dimensions = articles.shape[1]
        return _sample_weights(
            rng,
            {
                "start": (1, dimensions),
                "input": (dimensions, dimensions),
                "bias": (dimensions,),
                "feedback": (dimensions, dimensions),
            },
        )

    def step(self, input_projection: ArrayLike, hidden_state: ArrayLike) -> ArrayLike:
        """Return the next u, shape (user_count, dimensions)."""
        return self.backend.tanh(input_projection + hidden_state @ self.weights["feedback"])

    def compute_user_vectors(self, hidden_states: ArrayLike) -> ArrayLike:
        """Return `hidden_states` unchanged, shape (user_count, dimensions)."""
        return hidden_states


class LstmUserModel(RecurrentUserModel):
    """An LSTM whose hidden state is u followed by the cell m. The gate order is i, f, e, o."""

    name = "lstm"

    @classmethod
    def init_weights(
        cls, articles: ArrayLike, hidden_size: int, rng: np.random.Generator
    ) -> Weights:
        """Return random weights, with the input and forget biases spread over time constants."""
        dimensions = articles.shape[1]
        gate_width = 3 * hidden_size + dimensions
        weights = _sample_weights(
            rng,
            {
                "start": (1, dimensions + hidden_size),
                "input": (dimensions, gate_width),
                "bias": (gate_width,),
                "feedback": (dimensions, gate_width),
                "peephole": (hidden_size, 2 * hidden_size),
                "output_peephole": (hidden_size, dimensions),
                "output": (hidden_size, dimensions),
                "output_bias": (dimensions,),
            },
        )
        # Time constants from 2 to 100 reads, so that long-term preferences can be learned.
        log_time_constants = np.linspace(0, np.log(100), hidden_size)
        weights["bias"][: 2 * hidden_size] = np.r_[-log_time_constants, log_time_constants]
        return weights

    def step(self, input_projection: ArrayLike, hidden_state: ArrayLike) -> ArrayLike:
        """Return the next u and m, shape (user_count, dimensions + hidden_size)."""
        backend, weights = self.backend, self.weights
        hidden_size, dimensions = weights["output"].shape
        u, m = backend.split(hidden_state, [dimensions, hidden_size], 1)
        if_logits, e_logits, o_logits = backend.split(
            input_projection + u @ weights["feedback"],
            [2 * hidden_size, hidden_size, dimensions],
            1,
        )
        i, f = backend.split(
            backend.sigmoid(if_logits + m @ weights["peephole"]), [hidden_size, hidden_size], 1
        )
        m = i * backend.tanh(e_logits) + f * m
        o = backend.sigmoid(o_logits + m @ weights["output_peephole"])
        return backend.concatenate(
            [o * backend.tanh(m @ weights["output"] + weights["output_bias"]), m], 1
        )

    def compute_user_vectors(self, hidden_states: ArrayLike) -> ArrayLike:
        """Return the u part of each state, shape (user_count, dimensions)."""
        return hidden_states[:, : len(self.weights["output_bias"])]


class GruUserModel(RecurrentUserModel):
    """A GRU whose hidden state is m. The gate order is z, r, e."""

    name = "gru"

    @classmethod
    def init_weights(
        cls, articles: ArrayLike, hidden_size: int, rng: np.random.Generator
    ) -> Weights:
        """Return weights that approximate a moving average along the articles' principal axes."""
        dimensions = articles.shape[1]
        weights = _sample_weights(
            rng,
            {
                "start": (1, hidden_size),
                "input": (dimensions, 3 * hidden_size),
                "bias": (3 * hidden_size,),
                "gates": (hidden_size, 2 * hidden_size),
                "candidate": (hidden_size, hidden_size),
                "output": (hidden_size, dimensions),
                "output_bias": (dimensions,),
            },
        )
        # The initial model is a slow moving average of the mean-centred article vectors. So u is
        # similar to the user's history before training, and a small log need only fine-tune it.
        recent_articles = articles[-_INIT_ARTICLE_COUNT:]
        mean_vector = recent_articles.sum(axis=0) / max(len(recent_articles), 1)
        axes = 1.5 * _compute_principal_axes(recent_articles - mean_vector, hidden_size, rng)
        weights["input"][:, 2 * hidden_size :], weights["output"][:] = axes, axes.T
        weights["candidate"] *= 0.1
        weights["bias"][:hidden_size] = -np.linspace(3.5, 5.5, hidden_size)  # 30 to 250 reads
        weights["bias"][2 * hidden_size :] = -mean_vector @ axes
        return weights

    def step(self, input_projection: ArrayLike, hidden_state: ArrayLike) -> ArrayLike:
        """Return the next m, shape (user_count, hidden_size)."""
        backend, weights, m = self.backend, self.weights, hidden_state
        hidden_size = m.shape[1]
        zr_logits, e_logits = backend.split(input_projection, [2 * hidden_size, hidden_size], 1)
        z, r = backend.split(
            backend.sigmoid(zr_logits + m @ weights["gates"]), [hidden_size, hidden_size], 1
        )
        e = backend.tanh(e_logits + (r * m) @ weights["candidate"])
        return m + z * (e - m)  # z ⊙ e + (1 − z) ⊙ m

    def compute_user_vectors(self, hidden_states: ArrayLike) -> ArrayLike:
        """Return u = tanh(W m + b), shape (user_count, dimensions)."""
        return self.backend.tanh(
            hidden_states @ self.weights["output"] + self.weights["output_bias"]
        )


def _compute_principal_axes(
    centred: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the top `count` principal axes, randomly rotated so that none dominates."""
    top_axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -count:]
    rotation = np.linalg.qr(rng.normal(size=(count, count))).Q
    return np.asarray(top_axes @ rotation[: top_axes.shape[1]], np.float32)


def _sample_weights(rng: np.random.Generator, shapes: dict[str, Sequence[int]]) -> Weights:
    """Return small random matrices, and zeros for the biases and the initial state."""
    return {
        name: np.zeros(shape, np.float32)
        if len(shape) == 1 or name == "start"
        else rng.normal(0, 0.5 * shape[0] ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
