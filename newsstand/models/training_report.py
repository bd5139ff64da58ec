"""The report that is stored with a generation."""

from msgspec import Struct, field


class BlendReport(Struct):
    """The training statistics of one blend."""

    impression_count: int = field(name="lists")
    groups: list[str]
    """The selected feature groups."""
    validation_auc: float = field(name="judged_auc")
    """The AUC on the later part of the probe set, of trees fitted on the earlier part."""
    importances: dict[str, float]
    """Each feature's fraction of the total split gain."""


class PromotionResult(Struct):
    """The comparison of a candidate with the live generation, on recent impressions."""

    impression_count: int = field(name="lists")
    candidate_auc: float = field(name="new_auc")
    baseline_auc: float = field(name="live_auc")
    is_worse: bool
    is_held_out: bool = True
    """False if the candidate was trained on the impressions, which favours it."""
    lost_blends: tuple[str, ...] = ()
    """The tasks for which only the live generation has a blend. If any, no AUC is computed."""

    def __str__(self) -> str:
        if self.lost_blends:
            return f"too few clicks to fit the blend for {' and '.join(self.lost_blends)}"
        source = "held out from both" if self.is_held_out else "that it was trained on"
        return (
            f"list AUC {self.candidate_auc:.3f} against the live {self.baseline_auc:.3f}, "
            f"on {self.impression_count:,} recent impressions {source}"
        )


class TrainingReport(Struct):
    """The input sizes, results and duration of one training run."""

    article_count: int = field(name="articles", default=0)
    user_count: int = field(name="readers", default=0)
    read_count: int = field(name="browses", default=0)
    impression_count: int = field(name="lists", default=0)
    duplicate_threshold: float = 0.0
    blends: dict[str, BlendReport] = field(default_factory=dict)
    promotion_result: PromotionResult | None = field(name="verdict", default=None)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
