"""A user's state within one request."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from newsstand.data.impressions import compute_read_weight
from newsstand.data.records import Event, event_sort_key
from newsstand.models.generation import Generation
from newsstand.models.topics import TOPIC_CODE_DTYPE
from newsstand.numeric.arrays import FloatArray, StructuredArray
from newsstand.users.state import UserState, unpack_state


class UserContext:
    """A user's profile and hidden states, with the user vectors computed on demand."""

    def __init__(self, generation: Generation, state: UserState | None = None) -> None:
        self._generation = generation
        self._state = state or UserState()
        self._vectors: dict[str, FloatArray] = {}
        self.profile = self._state.profile

    @classmethod
    def from_store(
        cls, generation: Generation, state: bytes | None, pending_events: Iterable[Event]
    ) -> "UserContext":
        """Return the context of the packed `state`, with `pending_events` applied to its profile.

        A read article is thus excluded immediately at any worker lag; only the vectors lag.
        """
        user = cls(generation, unpack_state(state))
        for event in sorted(pending_events, key=event_sort_key):
            user.profile.apply_event(event, generation.history_start)
        return user

    @property
    def has_history(self) -> bool:
        """Whether any read has updated the hidden states."""
        return bool(self._state.hidden_states)

    @cached_property
    def topic_history(self) -> tuple[StructuredArray, FloatArray]:
        """Return the latest reads' topic codes and weights, oldest first, shapes (read_count,).

        A bounce weighs less than a long read, and a disliked article nothing.
        """
        codes, profile = self._state.topic_codes, self.profile
        weights = [
            0.0
            if key in profile.recent_dislikes
            else compute_read_weight(profile.dwell_seconds.get(key))
            for key in codes
        ]
        packed_codes = bytearray().join(codes.values())
        return np.frombuffer(packed_codes, TOPIC_CODE_DTYPE), np.array(weights)

    def get_hidden_state(self, model: str) -> FloatArray:
        """Return the hidden state of the user model `model`, or its initial state."""
        return self._generation.user_models[model].unpack_state(
            self._state.hidden_states.get(model)
        )

    def get_user_vector(self, model: str) -> FloatArray:
        """Return u, shape (dimensions,), or (vocabulary_size,) for a bag-of-words model."""
        if model not in self._vectors:
            self._vectors[model] = self._generation.user_models[model].compute_user_vectors(
                self.get_hidden_state(model)[None]
            )[0]
        return self._vectors[model]
