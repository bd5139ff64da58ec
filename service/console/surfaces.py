"""CTR, reading time and conversions by surface, and the articles that convert."""

from flask import Blueprint

from newsstand.data.validation import convert_fields
from newsstand.experiments.attribution import ATTRIBUTION_WINDOW_SECONDS
from service.console.pages import get_container, get_query_param, render_page
from service.serving.reports import PeriodParameters

blueprint = Blueprint("surfaces", __name__)


@blueprint.get("/surfaces")
def show_surfaces() -> str:
    """Return the page for the period in the query parameter `days`."""
    container = get_container()
    day_count = convert_fields({"days": get_query_param("days")}, PeriodParameters).days
    cached_report = container.reports.get_surface_report(day_count)
    report = cached_report.value if cached_report else None
    return render_page(
        "surfaces",
        report=report,
        day_count=day_count,
        articles=container.store.articles.get_many(report.article_conversions if report else ()),
        attribution_window_seconds=ATTRIBUTION_WINDOW_SECONDS,
    )
