"""Builders for Lens charts, in the format of Kibana 8.9, which later versions migrate on import."""

from typing import Any, NamedTuple

Json = dict[str, Any]

RECORDS = "___records___"
"""Lens's name for the documents themselves, as the field of a count."""

_LAYER_ID = "layer"


class Chart(NamedTuple):
    """A chart of one layer."""

    title: str
    description: str
    data_view: str
    series_type: str
    x_axis: Json
    metric_columns: dict[str, Json]
    """From `make_metric` or `make_ratio`. The column "y" is displayed."""
    breakdown: Json | None = None
    query: str = ""
    """In KQL."""


def make_time_axis() -> Json:
    """Return the column of a date histogram."""
    params = {"interval": "auto", "includeEmptyRows": True}
    column = _make_column("Time", "date_histogram", params, sourceField="@timestamp")
    return column | {"dataType": "date", "isBucketed": True, "scale": "interval"}


def make_terms(label: str, field: str, size: int = 10) -> Json:
    """Return the column of the `size` values of `field` with the highest metric."""
    order = {"orderBy": {"type": "column", "columnId": "y"}, "orderDirection": "desc"}
    column = _make_column(label, "terms", {"size": size, **order}, sourceField=field)
    return column | {"dataType": "string", "isBucketed": True, "scale": "ordinal"}


def make_metric(label: str, operation: str = "count", field: str = RECORDS) -> dict[str, Json]:
    """Return the columns of `operation` on `field`."""
    return {"y": _make_column(label, operation, {"emptyAsNull": True}, sourceField=field)}


def make_ratio(label: str, field: str, numerator: str, denominator: str) -> dict[str, Json]:
    """Return the columns of a percentage: the values of `field` under two KQL queries.

    Lens stores a formula's operands and its syntax tree as further columns.
    """
    queries = {"yX0": numerator, "yX1": denominator}
    formula = " / ".join(f"count({field}, kql='{query}')" for query in queries.values())
    tree = {
        "type": "function",
        "name": "divide",
        "args": [*queries],
        "text": formula,
        "location": {"min": 0, "max": len(formula)},
    }
    formula_params = {
        "formula": formula,
        "isFormulaBroken": False,
        "format": {"id": "percent", "params": {"decimals": 2}},
    }
    operands = {
        id: _make_column(
            f"Part of {label}",
            "count",
            {"emptyAsNull": False},
            sourceField=field,
            filter=make_query(query),
        )
        for id, query in queries.items()
    }
    return operands | {
        "yX2": _make_column(
            f"Part of {label}", "math", {"tinymathAst": tree}, references=[*queries]
        ),
        "y": _make_column(label, "formula", formula_params, references=["yX2"]),
    }


def make_query(text: str = "") -> Json:
    """Return the KQL query `text`."""
    return {"language": "kuery", "query": text}


def build_lens_object(chart: Chart, prefix: str) -> Json:
    """Return the saved object of `chart`, without an id."""
    breakdown = {"breakdown": chart.breakdown} if chart.breakdown else {}
    columns = {**breakdown, "x": chart.x_axis, **chart.metric_columns}
    layer = {"columns": columns, "columnOrder": [*columns], "incompleteColumns": {}}
    series = {
        "layerId": _LAYER_ID,
        "layerType": "data",
        "seriesType": chart.series_type,
        "xAccessor": "x",
        "accessors": ["y"],
        **({"splitAccessor": "breakdown"} if breakdown else {}),
    }
    state = {
        "datasourceStates": {"formBased": {"layers": {_LAYER_ID: layer}}},
        "visualization": {
            "layers": [series],
            "preferredSeriesType": chart.series_type,
            "legend": {"isVisible": True, "position": "right"},
            "valueLabels": "hide",
        },
        "query": make_query(chart.query),
        "filters": [],
    }
    return {
        "type": "lens",
        "typeMigrationVersion": "8.9.0",
        "attributes": {
            "title": f"{chart.title} ({prefix})",
            "description": chart.description,
            "visualizationType": "lnsXY",
            "state": state,
        },
        "references": [
            {
                "name": f"indexpattern-datasource-layer-{_LAYER_ID}",
                "type": "index-pattern",
                "id": f"{prefix}-{chart.data_view}",
            }
        ],
    }


def _make_column(label: str, operation: str, params: Json, **fields: object) -> Json:
    return {
        "label": label,
        "customLabel": True,
        "operationType": operation,
        "dataType": "number",
        "isBucketed": False,
        "scale": "ratio",
        "params": params,
        **fields,
    }
