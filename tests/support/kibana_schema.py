"""A strict subset of Kibana's saved-object schemas, transcribed from its source.

Elastic publishes no package of them. The sources, in elastic/kibana, are the dashboard plugin's
`dashboard_saved_object/schema/v1/v1.ts`, and Lens's `server/saved_objects.ts` and
`datasources/form_based/operations/definitions/`. The layout of `visualization` follows the Lens
objects in elastic/integrations.
"""

from typing import Literal

from msgspec import Struct


class Strict(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class Query(Strict):
    language: Literal["kuery"]
    query: str


class OrderBy(Strict):
    type: Literal["column"]
    column_id: str


class TermsParams(Strict):
    size: int
    order_by: OrderBy
    order_direction: Literal["asc", "desc"]


class DateHistogramParams(Strict):
    interval: str
    include_empty_rows: bool = False


class MetricParams(Strict):
    empty_as_null: bool = False


class TinymathFunction(Strict):
    type: Literal["function"]
    name: Literal["divide"]
    args: list[str]
    location: dict[Literal["min", "max"], int]
    text: str


class MathParams(Strict):
    tinymath_ast: TinymathFunction


class FormulaParams(Strict):
    formula: str
    is_formula_broken: bool
    format: dict[Literal["id", "params"], object]


PARAMS_BY_OPERATION = {
    "terms": TermsParams,
    "date_histogram": DateHistogramParams,
    "count": MetricParams,
    "unique_count": MetricParams,
    "max": MetricParams,
    "math": MathParams,
    "formula": FormulaParams,
}


class Column(Strict, kw_only=True):
    label: str
    custom_label: bool = False
    operation_type: str
    data_type: Literal["string", "number", "date"]
    is_bucketed: bool
    scale: Literal["ordinal", "interval", "ratio"]
    params: dict
    source_field: str | None = None
    filter: Query | None = None
    references: tuple[str, ...] = ()


class Layer(Strict):
    columns: dict[str, Column]
    column_order: list[str]
    incomplete_columns: dict


SeriesType = Literal["line", "area", "bar", "bar_stacked", "bar_horizontal"]


class Series(Strict):
    layer_id: str
    layer_type: Literal["data"]
    series_type: SeriesType
    x_accessor: str
    accessors: list[str]
    split_accessor: str | None = None


class XyVisualization(Strict):
    layers: list[Series]
    preferred_series_type: SeriesType
    legend: dict[Literal["isVisible", "position"], object]
    value_labels: Literal["hide", "show"]


class LensState(Strict):
    datasource_states: dict[Literal["formBased"], dict[Literal["layers"], dict[str, Layer]]]
    visualization: XyVisualization
    query: Query
    filters: list


class LensAttributes(Strict):
    title: str
    description: str
    visualization_type: Literal["lnsXY"]
    state: LensState


class DashboardAttributes(
    Struct,
    forbid_unknown_fields=True,
    rename={
        "meta": "kibanaSavedObjectMeta",
        "panels": "panelsJSON",
        "options": "optionsJSON",
        "time_restore": "timeRestore",
        "time_from": "timeFrom",
        "time_to": "timeTo",
    },
):
    title: str
    meta: dict[Literal["searchSourceJSON"], str]
    panels: str
    description: str = ""
    options: str = ""
    time_restore: bool = False
    time_from: str = ""
    time_to: str = ""
