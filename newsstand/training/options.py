"""Per-run training options that are not settings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xxhash import xxh32_intdigest

from newsstand.settings import Settings
from newsstand.settings.training import PAPER_PRESET


@dataclass(frozen=True)
class TrainingOptions:
    """The seed, hyperparameter preset and progress callback of one training run."""

    seed: int = 0
    preset: str = "default"
    on_progress: Callable[[str], None] = lambda _: None
    """Called with each one-line progress message."""

    def apply_preset(self, settings: Settings) -> Settings:
        """Return `settings` with the overrides of `preset` applied."""
        return settings.with_overrides(PAPER_PRESET) if self.preset == "paper" else settings

    def make_rng(self, stream_name: str) -> np.random.Generator:
        """Return an independent generator per `stream_name`, so adding a model changes no other."""
        return np.random.default_rng([self.seed, xxh32_intdigest(stream_name.encode())])
