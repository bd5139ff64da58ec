"""Rendering of an evaluation result as a self-contained HTML page."""

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from newsstand.charts import Bar, render_bar_chart
from newsstand.evaluation.results import EvaluationResult
from newsstand.evaluation.tables import build_tables
from newsstand.models.blend import FEED_TASK, RANK_TASK
from newsstand.models.user_models import USER_MODELS

_MAX_CHART_FEATURES = 10
_TASK_LABELS = {FEED_TASK: ("Feed blend", "hit@10"), RANK_TASK: ("Rank blend", "list AUC")}


def render_html_report(evaluation: EvaluationResult) -> str:
    """Return the HTML report, with its styles and SVG charts inline."""
    environment = Environment(loader=PackageLoader("newsstand", "evaluation"), autoescape=True)
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        tables=build_tables(evaluation),
        summary_charts=_render_summary_charts(evaluation),
        blend_charts=_render_blend_charts(evaluation),
    )


def _render_summary_charts(evaluation: EvaluationResult) -> dict[str, Markup]:
    results = evaluation.rankers.items()
    aucs = {name: result.paper["AUC"] for name, result in results if result.paper}
    hit_rates = {name: result.feed["hit@10"] for name, result in results if "hit@10" in result.feed}
    charts = {}
    for title, estimates, baseline in ("List AUC", aucs, 0.5), ("Feed hit@10", hit_rates, 0):
        if bars := [
            Bar(
                name,
                estimate.mean,
                (estimate.mean - estimate.margin, estimate.mean + estimate.margin),
                _get_colour_index(name),
            )
            for name, estimate in estimates.items()
        ]:
            charts[title] = render_bar_chart(title, bars, "{:.3f}".format, baseline)
    return charts


def _render_blend_charts(evaluation: EvaluationResult) -> dict[str, Markup]:
    charts = {}
    for task, blend in evaluation.training.blends.items():
        task_label, metric = _TASK_LABELS[task]
        importances = sorted(blend.importances.items(), key=lambda item: -item[1])
        title = f"{task_label}: feature importance (fraction of total gain)"
        charts[title] = render_bar_chart(
            title, [Bar(*item) for item in importances[:_MAX_CHART_FEATURES]], "{:.1%}".format
        )
        drops = sorted(evaluation.ablation[task].items(), key=lambda item: -item[1])
        title = f"{task_label}: drop in {metric} without each feature group"
        charts[title] = render_bar_chart(
            title, [Bar(*item, colour_index=1) for item in drops], "{:+.3f}".format
        )
    return charts


def _get_colour_index(ranker: str) -> int:
    return 0 if ranker.startswith("blend") else 2 if ranker in USER_MODELS else 7
