"""The overview page: traffic and service health."""

from flask import Blueprint
from markupsafe import Markup

from indexer.repositories.experiments import get_running_experiment
from indexer.repositories.job_state import get_processing_lag
from indexer.repositories.model_registry import GENERATION_RECORDS
from newsstand.charts import Line, render_line_chart
from newsstand.experiments.traffic import TrafficSummary
from newsstand.timestamps import HOUR
from service.console.articles import get_most_read
from service.console.formatting import format_datetime
from service.console.pages import get_container, render_page
from workers.training_status import get_training_failures

blueprint = Blueprint("overview", __name__)


# Flask's redirect to the trailing slash is absolute, so it would drop a TLS proxy's scheme.
@blueprint.get("/", strict_slashes=False)
def show_overview() -> str:
    """Return the overview page."""
    container = get_container()
    cached_report, snapshot = container.reports.get_traffic_report(), container.cache.snapshot
    return render_page(
        "overview",
        cached_report=cached_report,
        render_traffic_charts=_render_traffic_charts,
        request_stats=container.metrics.get_request_stats(),
        lag_seconds=get_processing_lag(container.store, snapshot.generation.id),
        record=GENERATION_RECORDS.get(container.store, snapshot.generation.id),
        live_count=len(snapshot.pool),
        cache_errors=list(container.cache.errors_by_step.values()),
        training_failures=get_training_failures(container.store),
        experiment=get_running_experiment(container.store),
        most_read=get_most_read(8),
    )


def _render_traffic_charts(traffic: TrafficSummary) -> tuple[Markup, Markup]:
    """Return the hourly charts of volume and of CTR."""
    labels = [
        format_datetime(traffic.since + (index + 1) * HOUR, "%H:%M")
        for index in range(len(traffic.hours))
    ]
    volume_lines = [
        Line("Visits", [hour.sessions for hour in traffic.hours]),
        Line("Clicks", [hour.clicks for hour in traffic.hours]),
    ]
    ctr_lines = [Line("CTR", [hour.ctr for hour in traffic.hours], colour_index=2)]
    return (
        render_line_chart("Visits and clicks by hour", labels, volume_lines, "{:,g}".format),
        render_line_chart(
            "CTR by hour", labels, ctr_lines, lambda ctr: f"{100 * ctr:.3g}%", height=190
        ),
    )
