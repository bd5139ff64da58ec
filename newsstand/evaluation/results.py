"""Evaluation results. The field names are the public JSON keys of `newsstand evaluate`."""

from msgspec import Struct

from newsstand.models.training_report import TrainingReport


class MetricEstimate(Struct):
    """A metric's mean over the test impressions, with its confidence interval."""

    mean: float
    margin: float
    """The half-width of the 99% t interval over ten folds."""


class RankerResult(Struct):
    """All metrics of one ranker."""

    paper: dict[str, MetricEstimate]
    """AUC, MRR of the first click and nDCG, on the top 20 positions of an ordered impression."""
    benchmark: dict[str, MetricEstimate]
    """The metrics as MIND and EB-NeRD define them, on all positions."""
    feed: dict[str, MetricEstimate]
    """The metrics of the top ten articles from the full candidate pool."""
    coverage: float | None
    """The fraction of live articles that appeared in any user's top ten."""
    by_history: dict[str, dict[str, float]]
    """List AUC and feed hit@10, by the bucket of the user's read count."""


class ImpressionCounts(Struct):
    """The numbers of test impressions: in total, with only one class, and by history bucket."""

    tested: int
    without_click: int
    only_clicks: int
    by_history: dict[str, int]


class EvaluationResult(Struct):
    """The complete result of one evaluation run."""

    source: str
    preset: str
    seed: int
    counts: ImpressionCounts
    rankers: dict[str, RankerResult]
    p_values: dict[str, dict[str, float]]
    """For each pair of rankers, from a paired t-test of their AUC over the ten folds."""
    ablation: dict[str, dict[str, float]]
    """By task and feature group: the drop in a proxy blend's metric without that group. The
    metric is hit@10 before de-duplication for the feed task, and list AUC for the rank task.
    At most 5,000 test impressions are used."""
    training: TrainingReport


class Prediction(Struct):
    """Each ranker's scores for one test impression, and the article ids of its feed."""

    impression_id: str
    scores: dict[str, list[float]]
    feeds: dict[str, list[str]]
