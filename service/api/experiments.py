"""The routes that start, stop and report on experiments, and the site-wide reports."""

from typing import Any

from flask import Response
from msgspec import Struct

from indexer.repositories import experiments
from indexer.repositories.report_cache import CachedReport
from newsstand.experiments.assignment import Experiment, ExperimentInput
from newsstand.experiments.exposure import ExposureReport
from newsstand.experiments.report import ExperimentReport
from newsstand.experiments.surfaces import SurfaceReport
from service.http.routing import RequestContext, Routes, make_json_response
from service.serving.reports import PeriodParameters, ReportParameters

routes = Routes("Experiments")


class ExperimentList(Struct):
    """All experiments, the latest first."""

    experiments: list[Experiment]


class ReportPending(Struct):
    """The response while the first report is being computed."""

    detail: str = "The log is being counted; ask again in a moment"


@routes.add("POST", "/v1/experiments", "admin", status=201)
def start_experiment(context: RequestContext, body: ExperimentInput) -> Experiment:
    """Start assigning users to variants. One experiment runs at a time."""
    return context.container.admin.start_experiment(body, context.principal.name)


@routes.add("GET", "/v1/experiments", "admin")
def list_experiments(context: RequestContext) -> ExperimentList:
    """Return every experiment, the latest first. Times are epoch seconds."""
    return ExperimentList(experiments.list_experiments(context.container.store))


@routes.add("POST", "/v1/experiments/{name}/stop", "admin")
def stop_experiment(context: RequestContext, name: str) -> Experiment:
    """Switch every user to the default policy immediately. The operation is idempotent."""
    return context.container.admin.stop_experiment(name, context.principal.name)


# It waits for a background job, not for the store, so it must not hold a ConcurrencyLimiter slot.
@routes.add(
    "GET",
    "/v1/experiments/{name}/report",
    "admin",
    needs_store=False,
    response_schemas={200: ExperimentReport, 202: ReportPending},
)
def get_report(context: RequestContext, name: str, query: ReportParameters) -> Response:
    """Return each variant's metrics and lifts, by segment, by day and by surface.

    On a large log the first response is 202, and later ones cover events up to their `until`.
    """
    report = context.container.reports.get_experiment_report(
        experiments.get_experiment(context.container.store, name), query.from_day
    )
    return _make_report_response(report)


@routes.add(
    "GET",
    "/v1/surfaces",
    "admin",
    needs_store=False,
    response_schemas={200: SurfaceReport, 202: ReportPending},
)
def get_surface_report(context: RequestContext, query: PeriodParameters) -> Response:
    """Return CTR, reading time and conversions by surface, and the articles that convert most.

    On a large log the first response is 202, and later ones cover events up to their `until`.
    """
    report = context.container.reports.get_surface_report(query.days)
    return _make_report_response(report)


@routes.add(
    "GET",
    "/v1/exposure",
    "admin",
    needs_store=False,
    response_schemas={200: ExposureReport, 202: ReportPending},
)
def get_exposure_report(context: RequestContext, query: PeriodParameters) -> Response:
    """Return impressions by article, category and source, and how much users' feeds differ.

    On a large log the first response is 202, and later ones cover events up to their `until`.
    """
    report = context.container.reports.get_exposure_report(query.days)
    return _make_report_response(report)


def _make_report_response(report: CachedReport[Any] | None) -> Response:
    return make_json_response(report.value) if report else make_json_response(ReportPending(), 202)
