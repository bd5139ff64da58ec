"""The saved objects that `newsstand kibana install` imports."""

import json

from es_mappings.kibana.lens import Json, build_lens_object, make_query
from es_mappings.kibana.panels import CHARTS, DATA_VIEWS, TABLES, DataView, Table

_PANEL_WIDTH, _PANEL_HEIGHT = 24, 15  # Kibana's grid has 48 columns.
_INDEX_REFERENCE_NAME = "kibanaSavedObjectMeta.searchSourceJSON.index"


def render_kibana_objects(prefix: str) -> str:
    """Return the data views, charts, saved searches and dashboard as NDJSON for the import API."""
    data_views = {name: _build_data_view(name, view, prefix) for name, view in DATA_VIEWS.items()}
    panels = {name: build_lens_object(chart, prefix) for name, chart in CHARTS.items()}
    panels |= {name: _build_saved_search(name, table, prefix) for name, table in TABLES.items()}
    objects = [*data_views.items(), *panels.items(), ("overview", _build_dashboard(panels, prefix))]
    return "".join(
        json.dumps({"id": f"{prefix}-{name}", "coreMigrationVersion": "8.8.0", **item}) + "\n"
        for name, item in objects
    )


def _build_data_view(name: str, view: DataView, prefix: str) -> Json:
    return {
        "type": "index-pattern",
        "typeMigrationVersion": "8.0.0",
        "attributes": {
            "title": f"{prefix}-{view.pattern}",
            "name": f"{name.capitalize()} ({prefix})",
            "allowNoIndex": True,
            **({"timeFieldName": "@timestamp"} if view.has_time_filter else {}),
        },
        "references": [],
    }


def _build_saved_search(name: str, table: Table, prefix: str) -> Json:
    return {
        "type": "search",
        "typeMigrationVersion": "8.0.0",
        "attributes": {
            "title": f"{name.capitalize()} ({prefix})",
            "columns": table.columns,
            "sort": [[table.sort_field, "desc"]],
            **_make_search_source(table.query, indexRefName=_INDEX_REFERENCE_NAME),
        },
        "references": [
            {"name": _INDEX_REFERENCE_NAME, "type": "index-pattern", "id": f"{prefix}-{name}"}
        ],
    }


def _build_dashboard(panels: dict[str, Json], prefix: str) -> Json:
    layout = [
        {
            "type": panel["type"],
            "panelIndex": name,
            "panelRefName": f"panel_{name}",
            "embeddableConfig": {},
            "gridData": {
                "i": name,
                "x": index % 2 * _PANEL_WIDTH,
                "y": index // 2 * _PANEL_HEIGHT,
                "w": _PANEL_WIDTH,
                "h": _PANEL_HEIGHT,
            },
        }
        for index, (name, panel) in enumerate(panels.items())
    ]
    return {
        "type": "dashboard",
        "typeMigrationVersion": "8.9.0",
        "attributes": {
            "title": f"Newsstand ({prefix})",
            "description": "Traffic, CTR, served lists and processing lag, and the stored records.",
            "timeRestore": True,
            "timeFrom": "now-48h",
            "timeTo": "now",
            "panelsJSON": json.dumps(layout),
            "optionsJSON": json.dumps({"useMargins": True}),
            **_make_search_source(""),
        },
        "references": [
            {"name": f"{name}:panel_{name}", "type": panel["type"], "id": f"{prefix}-{name}"}
            for name, panel in panels.items()
        ],
    }


def _make_search_source(query: str, **fields: str) -> Json:
    source = {"query": make_query(query), "filter": [], **fields}
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": json.dumps(source)}}
