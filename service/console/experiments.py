"""Starting and stopping experiments, and their reports."""

from typing import get_args

from flask import Blueprint, g, request
from markupsafe import Markup
from werkzeug import Response

from indexer.repositories.experiments import (
    get_experiment,
    get_running_experiment,
    list_experiments,
)
from newsstand.charts import Bar, Line, render_bar_chart, render_line_chart
from newsstand.data.requests import Ranking
from newsstand.data.validation import convert_fields
from newsstand.errors import ConflictError, InvalidInputError
from newsstand.experiments.assignment import VariantInput, get_paper_variants, parse_experiment
from newsstand.experiments.lift import METRICS, MIN_USERS
from newsstand.experiments.report import (
    ACTIVITY_SEGMENTS,
    SEGMENT_TITLES,
    SRM_WARNING,
    ExperimentReport,
)
from newsstand.experiments.surfaces import SURFACE_METRICS
from newsstand.experiments.tables import render_report_csv
from service.console.formatting import format_datetime
from service.console.pages import (
    format_form_error,
    get_container,
    get_query_param,
    redirect_to,
    render_page,
)
from service.serving.reports import ReportParameters

_FORM_ROW_COUNT = 4
_GREY_INDEX = -1
_FIELD_LABELS = {
    "name": "Name",
    "variants": "Variants",
    "percent": "Readers, %",
    "model": "Reader model",
    "ranking": "Ranking",
    "personalization": "Personalization",
    "duplicate_threshold": "Threshold",
}

blueprint = Blueprint("experiments", __name__)


@blueprint.get("/experiments")
def show_experiments(error_message: str = "") -> str:
    """Return the experiment list and form. With `error_message`, the form keeps its input."""
    return render_page(
        "experiments",
        error_message,
        experiments=list_experiments(get_container().store),
        models=sorted(get_container().cache.snapshot.generation.user_models),
        rankings=get_args(Ranking),
        rows=_get_submitted_rows() if error_message else _get_default_rows(),
    )


@blueprint.post("/experiments")
def start_experiment() -> Response | tuple[str, int]:
    """Start the submitted experiment. Return a redirect, or the form with status 422."""
    name = request.form.get("name", "").strip()
    variants = [row for row in _get_submitted_rows() if "name" in row or "percent" in row]
    try:
        get_container().admin.start_experiment(parse_experiment(name, variants), g.operator)
    except (InvalidInputError, ConflictError) as error:
        running = get_running_experiment(get_container().store)
        if running and running.name == name:
            return redirect_to("experiments.show_experiment", name=name, done="already_started")
        return show_experiments(format_form_error(error, _FIELD_LABELS)), 422
    return redirect_to("experiments.show_experiment", name=name, done="started")


@blueprint.post("/experiments/<name>/stop")
def stop_experiment(name: str) -> Response:
    """Stop the experiment, and return a redirect to its page."""
    done = (
        "already_stopped" if get_experiment(get_container().store, name).stopped_at else "stopped"
    )
    get_container().admin.stop_experiment(name, g.operator)
    return redirect_to("experiments.show_experiment", name=name, done=done)


@blueprint.get("/experiments/<name>")
def show_experiment(name: str) -> str:
    """Return the report page, with charts of the query parameter `metric`."""
    experiment = get_experiment(get_container().store, name)
    if (metric := get_query_param("metric") or "ctr") not in METRICS:
        raise InvalidInputError(f"metric: choose one of {', '.join(METRICS)}")
    cached_report = get_container().reports.get_experiment_report(experiment, _get_from_day())
    report = cached_report.value if cached_report else None
    return render_page(
        "experiment",
        experiment=experiment,
        running_experiment=get_running_experiment(get_container().store),
        report=report,
        from_day=_get_from_day(),
        metric=metric,
        metrics=METRICS,
        surface_metrics=SURFACE_METRICS,
        segment_titles=SEGMENT_TITLES,
        srm_warning=SRM_WARNING,
        min_users=MIN_USERS,
        daily_lift_chart=report and _render_daily_lift_chart(report, metric),
        segment_lift_chart=report and _render_segment_lift_chart(report, metric),
        fraction_charts=report
        and {segment: _render_fraction_chart(report, segment) for segment in ACTIVITY_SEGMENTS},
    )


@blueprint.get("/experiments/<name>/report.csv")
def download_report(name: str) -> Response:
    """Return the report as a CSV attachment."""
    experiment = get_experiment(get_container().store, name)
    cached_report = get_container().reports.get_experiment_report(experiment, _get_from_day())
    if cached_report is None:
        raise ConflictError("The report is still being computed; retry in a few seconds")
    response = Response(render_report_csv(cached_report.value), mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=f"{experiment.name}.csv")
    return response


def _get_from_day() -> int:
    return convert_fields({"from_day": get_query_param("from_day")}, ReportParameters).from_day


def _get_submitted_rows() -> list[dict[str, str]]:
    """Return the non-empty fields of each of the form's variant rows."""
    return [
        {
            field: value
            for field in VariantInput.__struct_fields__
            if (value := request.form.get(f"{field}-{index}", "").strip())
        }
        for index in range(_FORM_ROW_COUNT)
    ]


def _get_default_rows() -> list[dict[str, str]]:
    rows = [
        {
            "name": variant.name,
            "percent": f"{variant.percent:g}",
            "model": variant.model,
            "ranking": variant.ranking,
        }
        for variant in get_paper_variants(10)
    ]
    if "bow" not in get_container().cache.snapshot.generation.user_models:
        rows[0] |= {"name": "trending", "model": "", "ranking": "trending"}
    return rows + [{}] * (_FORM_ROW_COUNT - len(rows))


def _format_lift_label(lift: float) -> str:
    return f"{round(100 * lift, 1):+g}%".replace("-", "−") if lift else "0%"


def _format_dates(report: ExperimentReport) -> list[str]:
    return [format_datetime(day.start, "%d %b") for day in report.days]


def _render_daily_lift_chart(report: ExperimentReport, metric: str) -> Markup | None:
    lines = []
    for index, variant in enumerate(report.experiment.variants[1:], 1):
        estimates = [day.results[index].metrics[metric] for day in report.days]
        intervals = [estimate.interval for estimate in estimates]
        # A day with too few users for an interval has a noisy lift, which would stretch the axis.
        lifts = [
            estimate.lift if estimate.interval or not any(intervals) else None
            for estimate in estimates
        ]
        lines.append(Line(variant.name, lifts, intervals, colour_index=index - 1))
    if all(lift is None for line in lines for lift in line.values):
        return None
    return render_line_chart(
        "Lift by day", _format_dates(report), lines, _format_lift_label, height=190
    )


def _render_segment_lift_chart(report: ExperimentReport, metric: str) -> Markup | None:
    bars = [
        Bar(
            SEGMENT_TITLES[segment] + (f": {result.variant}" if len(treatments) > 1 else ""),
            estimate.lift,
            estimate.interval,
            index if estimate.interval else _GREY_INDEX,
        )
        for segment, (_, *treatments) in report.segments.items()
        for index, result in enumerate(treatments)
        if (estimate := result.metrics[metric]).lift is not None
    ]
    return render_bar_chart("Lift by segment", bars, _format_lift_label) if bars else None


def _render_fraction_chart(report: ExperimentReport, segment: str) -> Markup:
    lines = [
        Line(
            variant.name,
            [day.segment_fractions.get(variant.name, {}).get(segment) for day in report.days],
            colour_index=index - 1,
        )
        for index, variant in enumerate(report.experiment.variants)
    ]
    title = f"Share of {segment} readers by day"
    return render_line_chart(title, _format_dates(report), lines, "{:.0%}".format, height=100)
