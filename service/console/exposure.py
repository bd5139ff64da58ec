"""The distribution of exposure, for an editor-in-chief."""

from flask import Blueprint
from markupsafe import Markup

from newsstand.charts import Bar, render_bar_chart
from newsstand.data.validation import convert_fields
from newsstand.experiments.exposure import ExposureReport
from newsstand.experiments.feed_difference import FeedDifference
from service.console.pages import get_container, get_query_param, render_page
from service.serving.reports import PeriodParameters

_DECILE_BANDS = {
    "The most shown tenth of the articles": slice(0, 1),
    "The second tenth": slice(1, 2),
    "The next three tenths": slice(2, 5),
    "The least shown half": slice(5, 10),
}
_DIFFERENCE_BANDS = {
    "The same ten articles": slice(0, 1),
    "1 to 3 differ": slice(1, 4),
    "4 to 6 differ": slice(4, 7),
    "7 to 9 differ": slice(7, 10),
    "Nothing in common": slice(10, 11),
}

blueprint = Blueprint("exposure", __name__)


@blueprint.get("/exposure")
def show_exposure() -> str:
    """Return the page for the period in the query parameter `days`."""
    container = get_container()
    day_count = convert_fields({"days": get_query_param("days")}, PeriodParameters).days
    cached_report = container.reports.get_exposure_report(day_count)
    report = cached_report and cached_report.value
    # One scan at a time: the first has just used the wait timeout if it is not done.
    surface_report = report and container.reports.get_surface_report(day_count)
    article_ids = [*report.top_articles, *report.unshown_article_ids] if report else []
    return render_page(
        "exposure",
        day_count=day_count,
        report=report,
        surface_report=surface_report and surface_report.value,
        articles=container.store.articles.get_many(article_ids),
        render_concentration_chart=_render_concentration_chart,
        render_difference_chart=_render_difference_chart,
    )


def _render_concentration_chart(report: ExposureReport) -> Markup:
    return _render_bands("Share of exposure", _DECILE_BANDS, report.impressions_by_decile)


def _render_difference_chart(difference: FeedDifference) -> Markup:
    return _render_bands("Share of pairs of feeds", _DIFFERENCE_BANDS, difference.pair_counts)


def _render_bands(title: str, bands: dict[str, slice], counts: list[int]) -> Markup:
    bars = [Bar(label, sum(counts[band]) / sum(counts)) for label, band in bands.items()]
    return render_bar_chart(title, bars, "{:.0%}".format)
