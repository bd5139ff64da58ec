"""Gradient-boosted trees over the ranking features (Koren 2009, section VII)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from newsstand.numeric.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from newsstand.models.tree_ensemble import TreeEnsemble

FEED_TASK, RANK_TASK = "feed", "rank"
"""The two tasks: selecting from the full candidate pool, and ordering the caller's list."""


@dataclass(frozen=True)
class BlendModel:
    """The boosted trees for one task."""

    groups: tuple[str, ...]
    """The input feature groups, in column order."""
    trees: str
    """In LightGBM's text format."""

    @cached_property
    def ensemble(self) -> "TreeEnsemble":
        """Return the parsed trees, with the scoring kernel already compiled."""
        # Imported here so that loading a generation does not import Numba.
        from newsstand.models.tree_ensemble import TreeEnsemble

        ensemble = TreeEnsemble.parse(self.trees)
        ensemble.predict(np.zeros((0, 0)))
        return ensemble

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the log odds of a click, up to a constant, shape (row_count,)."""
        return self.ensemble.predict(features)

    def compute_contribution(self, features: FloatArray, columns: IntArray) -> FloatArray:
        """Return the score drop when `columns` are set to their medians, shape (row_count,)."""
        baseline_features = features.copy(order="F")
        baseline_features[:, columns] = np.median(features[:, columns], axis=0)
        return self.predict(features) - self.predict(baseline_features)


@dataclass(frozen=True)
class BlendSet:
    """One version of a generation's blends."""

    version: str = ""
    trained_until: float = 0.0
    by_task: dict[str, BlendModel] = field(default_factory=dict)
    """A task with too little training data has no entry, and uses the heuristic scorer."""
