"""The contents of the dashboard. Each key is the suffix of a saved object's id."""

from typing import NamedTuple

from es_mappings.kibana.lens import Chart, make_metric, make_ratio, make_terms, make_time_axis


class DataView(NamedTuple):
    """The indices that `pattern` matches after the prefix."""

    pattern: str
    has_time_filter: bool = True


class Table(NamedTuple):
    """A saved search on the data view of the same name."""

    columns: list[str]
    sort_field: str = "@timestamp"
    query: str = ""


DATA_VIEWS = {
    "articles": DataView("articles"),
    "events": DataView("events-*"),
    "served": DataView("served"),
    "readers": DataView("readers"),
    "lag": DataView("documents"),
    "generations": DataView("documents", has_time_filter=False),
}

CHARTS = {
    "events-chart": Chart(
        "Events by type",
        "An impression is one list.",
        "events",
        "bar_stacked",
        make_time_axis(),
        make_metric("Events"),
        make_terms("Type", "type"),
    ),
    "ctr-chart": Chart(
        "CTR",
        "Clicks over the articles in impressions.",
        "events",
        "line",
        make_time_axis(),
        make_ratio("CTR", "article_ids", "type: click", "type: impression"),
    ),
    "top-articles-chart": Chart(
        "Top articles",
        "By distinct readers with a click or a view.",
        "events",
        "bar_horizontal",
        make_terms("Article id", "article_ids", 15),
        make_metric("Readers", "unique_count", "user_id"),
        query="type: click or type: view",
    ),
    "lag-chart": Chart(
        "Processing lag",
        "An upper bound on the delay of background work, sampled every minute.",
        "lag",
        "line",
        make_time_axis(),
        make_metric("Seconds", "max", "lag_seconds"),
        query="kind: lag_sample",
    ),
    "strategies-chart": Chart(
        "Served strategies",
        "Lists served to identified readers.",
        "served",
        "bar_stacked",
        make_time_axis(),
        make_metric("Lists"),
        make_terms("Strategy", "strategy"),
    ),
    "variants-chart": Chart(
        "Served variants",
        "Lists served to the readers of an experiment.",
        "served",
        "bar_stacked",
        make_time_axis(),
        make_metric("Lists"),
        make_terms("Variant", "variant"),
    ),
}

TABLES = {
    "articles": Table(["title", "category", "source", "withdrawn", "id"]),
    "events": Table(["type", "user_id", "article_ids", "dwell_seconds", "request_id"]),
    "readers": Table(["user_id", "browses"]),
    "generations": Table(
        [
            f"generation.{name}"
            for name in ("id", "status", "created_at", "reader_model", "dimensions")
        ],
        sort_field="generation.id",
        query="kind: generation",
    ),
}
