"""Formatting of an evaluation result as text tables, for the terminal and the HTML report."""

from collections.abc import Callable
from typing import NamedTuple

from newsstand.evaluation.results import EvaluationResult, MetricEstimate, RankerResult


class Table(NamedTuple):
    """A table of formatted cells, with one row per ranker."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def build_tables(evaluation: EvaluationResult) -> list[Table]:
    """Return the non-empty result tables, in display order."""
    counts = evaluation.counts

    def build_table(
        title: str, note: str, format_row: Callable[[str, RankerResult], dict[str, str]]
    ) -> Table:
        rows = {
            name: row
            for name, result in evaluation.rankers.items()
            if (row := format_row(name, result))
        }
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        return Table(
            title,
            note,
            ["", *columns],
            [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()],
        )

    def build_history_table(title: str, metric: str) -> Table:
        return build_table(
            title,
            "By the user's number of earlier reads, with the number of impressions in parentheses.",
            lambda _, result: {
                f"{bucket} ({counts.by_history[bucket]:,})": f"{means[metric]:.3f}"
                for bucket, means in result.by_history.items()
                if metric in means
            },
        )

    def format_p_values(name: str, _: RankerResult) -> dict[str, str]:
        p_values = evaluation.p_values.get(name, {})
        return {
            other_name: f"{p_values[other_name]:.3f}" if other_name in p_values else ""
            for other_name in evaluation.p_values
            if p_values
        }

    def format_feed_metrics(_: str, result: RankerResult) -> dict[str, str]:
        return _format_estimates(result.feed) | (
            {} if result.coverage is None else {"coverage": f"{result.coverage:.3f}"}
        )

    tables = [
        build_table(
            "List metrics, as in Okura et al.",
            f"{counts.tested:,} test impressions. Excluded: {counts.without_click:,} with no click "
            f"and {counts.only_clicks:,} with only clicks. Intervals are 99%, over ten folds.",
            lambda _, result: _format_estimates(result.paper),
        ),
        build_table(
            "List metrics, as in MIND and EB-NeRD",
            "All positions. MRR is the mean reciprocal rank over all clicks.",
            lambda _, result: _format_estimates(result.benchmark),
        ),
        build_table(
            "Feeds",
            "The top ten from the full candidate pool, after de-duplication.",
            format_feed_metrics,
        ),
        build_history_table("List AUC by history", "AUC"),
        build_history_table("Feed hit@10 by history", "hit@10"),
        build_table(
            "Paired t-tests",
            "p-values for the difference in AUC, over the ten folds.",
            format_p_values,
        ),
    ]
    return [table for table in tables if table.rows]


def _format_estimates(estimates: dict[str, MetricEstimate]) -> dict[str, str]:
    return {
        name: f"{estimate.mean:.3f} ± {estimate.margin:.3f}" for name, estimate in estimates.items()
    }
