"""Experiment reports as tables: the paper's lift table, and a CSV export of every figure."""

import csv
import io

from msgspec.structs import astuple

from newsstand.experiments.lift import METRICS, LiftEstimate, Metric
from newsstand.experiments.report import SEGMENT_TITLES, ExperimentReport
from newsstand.experiments.surfaces import SURFACE_METRICS
from newsstand.timestamps import format_time

_CSV_COLUMNS = "experiment segment day variant readers visits metric value lift low high"


def format_signed_percent(fraction: float) -> str:
    """Return `fraction` as a signed percentage: 0.25 is "+25.0%"."""
    return f"{fraction:+.1%}".replace("-", "−")


def format_lift(estimate: LiftEstimate) -> str:
    """Return the lift, followed by its confidence interval if it has one; "–" without a lift."""
    if estimate.lift is None:
        return "–"
    if estimate.interval is None:
        return format_signed_percent(estimate.lift)
    low, high = map(format_signed_percent, estimate.interval)
    return f"{format_signed_percent(estimate.lift)} ({low} to {high})"


def build_lift_table(report: ExperimentReport, variant_index: int) -> list[list[str]]:
    """Return the rows that compare one variant with the control. The first row is the header."""
    pairs = [
        (report.segments[name][0], report.segments[name][variant_index]) for name in SEGMENT_TITLES
    ]
    rows = [["Metric", *(result.variant for result in pairs[0]), *SEGMENT_TITLES.values()]]
    for name, metric in METRICS.items():
        rows.append(
            [
                metric.title,
                *(_format_value(metric, result.metrics[name]) for result in pairs[0]),
                *(format_lift(treatment.metrics[name]) for _, treatment in pairs),
            ]
        )
    counts = [f"{control.user_count:,} / {treatment.user_count:,}" for control, treatment in pairs]
    return [*rows, ["Readers", *(f"{result.user_count:,}" for result in pairs[0]), *counts]]


def build_surface_table(report: ExperimentReport, variant_index: int) -> list[list[str]]:
    """Return a header, then a row per surface and metric, for one variant and the control."""
    control, treatment = (report.experiment.variants[index].name for index in (0, variant_index))
    rows = [["Surface", "Metric", control, treatment, "Lift"]]
    for surface, results in report.surfaces_with_total.items():
        for index, (name, metric) in enumerate(SURFACE_METRICS.items()):
            estimates = results[0].metrics[name], results[variant_index].metrics[name]
            values = [_format_value(metric, estimate) for estimate in estimates]
            label = "" if index else surface
            rows.append([label, metric.title, *values, format_lift(estimates[1])])
    return rows


def render_report_csv(report: ExperimentReport) -> str:
    """Return CSV text with a row per segment, day or surface, and per variant and metric.

    Formula injection is impossible: names begin with a letter or a digit, and a surface's cell
    with "surface:".
    """
    groups = [(segment, "", results) for segment, results in report.segments.items()]
    groups += [("all", format_time(day.start), day.results) for day in report.days]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(_CSV_COLUMNS.split())
    for segment, day, results in groups:
        for result in results:
            key = report.experiment.name, segment, day, result.variant
            writer.writerows(
                [*key, result.user_count, result.session_count, name, *astuple(estimate)]
                for name, estimate in result.metrics.items()
            )
    for surface, surface_results in report.surfaces_with_total.items():
        for surface_result in surface_results:
            key = report.experiment.name, f"surface:{surface}", "", surface_result.variant
            writer.writerows(
                [*key, surface_result.user_count, "", name, *astuple(estimate)]
                for name, estimate in surface_result.metrics.items()
            )
    return buffer.getvalue()


def _format_value(metric: Metric, estimate: LiftEstimate) -> str:
    return "–" if estimate.value is None else metric.format_string.format(estimate.value)
