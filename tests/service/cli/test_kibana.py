"""`newsstand kibana`: a fake Kibana receives the upload; a real engine verifies the fields."""

import json
import time

import httpx
import msgspec
import pytest
from click.testing import CliRunner

from es_mappings.kibana import render_kibana_objects
from indexer.repositories.job_state import CHECKPOINTS, Checkpoint
from service.cli.kibana import kibana_group
from service.serving.lag_sampler import LagSampler
from tests.support.deployments import create_cluster_settings
from tests.support.factories import GENERATION, commit_user_state
from tests.support.http_proxy import HttpProxy
from tests.support.kibana_schema import PARAMS_BY_OPERATION, DashboardAttributes, LensAttributes
from tests.support.servers import find_free_port
from tests.support.serving import run_in_process


class FakeKibana(HttpProxy):
    def __init__(self, status, body):
        super().__init__("")
        self.response = status, json.dumps(body).encode()

    def forward(self, *request):
        self.request = request
        return self.response


def run_install(home, url):
    store = {"URL": url, "PREFIX": "daily", "API_KEY": "a2V5"}
    environment = {f"NEWSSTAND_STORE_{name}": value for name, value in store.items()}
    return CliRunner().invoke(
        kibana_group, ["install", "--url", url], env=environment | {"NEWSSTAND_HOME": str(home)}
    )


def test_install_sends_documented_import_request(tmp_path):
    with FakeKibana(200, {"success": True, "successCount": 9}) as server:
        result = run_install(tmp_path, server.url)
    assert f"{server.url}/app/dashboards#/view/daily-overview" in result.output
    method, path, headers, body = server.request
    assert (method, path) == ("POST", "/api/saved_objects/_import?overwrite=true")
    assert (headers["kbn-xsrf"], headers["authorization"]) == ("true", "ApiKey a2V5")
    assert b'name="file"; filename="newsstand.ndjson"' in body
    assert render_kibana_objects("daily").encode() in body


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, {"success": False, "errors": [{"id": "x", "error": {"type": "odd"}}]}, "x: odd"),
        (401, {}, "401"),
    ],
)
def test_import_failure_is_reported_even_with_status_200(tmp_path, status, body, message):
    with FakeKibana(status, body) as server:
        assert message in str(run_install(tmp_path, server.url).exception)


def test_connection_error_names_url_option(tmp_path):
    assert "--url" in str(run_install(tmp_path, f"http://127.0.0.1:{find_free_port()}").exception)


def load_objects(prefix):
    lines = map(json.loads, render_kibana_objects(prefix).splitlines())
    return {(item["type"], item["id"]): item for item in lines}


def test_objects_conform_to_kibana_schemas_and_all_references_resolve():
    objects = load_objects("daily")
    for item in objects.values():
        assert all((other["type"], other["id"]) in objects for other in item["references"])
    dashboard = objects["dashboard", "daily-overview"]
    panels = json.loads(msgspec.convert(dashboard["attributes"], DashboardAttributes).panels)
    assert [(f"{one['panelIndex']}:{one['panelRefName']}", one["type"]) for one in panels] == [
        (reference["name"], reference["type"]) for reference in dashboard["references"]
    ]
    charts = [item for item in objects.values() if item["type"] == "lens"]
    assert len(charts) == sum(panel["type"] == "lens" for panel in panels) == 6
    for chart in charts:
        state = msgspec.convert(chart["attributes"], LensAttributes).state
        (series,) = state.visualization.layers
        assert chart["references"][0]["name"] == f"indexpattern-datasource-layer-{series.layer_id}"
        layer = state.datasource_states["formBased"]["layers"][series.layer_id]
        assert sorted(layer.column_order) == sorted(layer.columns)
        assert {series.x_accessor, *series.accessors, series.split_accessor} <= {
            *layer.columns,
            None,
        }
        for column in layer.columns.values():
            msgspec.convert(column.params, PARAMS_BY_OPERATION[column.operation_type])
            assert set(column.references) <= set(layer.columns)


@pytest.fixture(scope="module")
def cluster_settings(opensearch_url, tmp_path_factory):
    """A cluster with every kind of record that the dashboard reads, written by the service."""
    with (
        create_cluster_settings(tmp_path_factory.mktemp("home"), opensearch_url) as settings,
        run_in_process(settings) as (container, client),
    ):
        articles = [{"id": id, "title": id, "category": "news", "source": "wire"} for id in "abcd"]
        variants = [{"name": "old", "percent": 0.01}, {"name": "new", "percent": 99.99}]
        common_fields = {"user_id": "bob", "request_id": "r"}
        events = [
            {"type": "impression", "article_ids": list("abcd"), **common_fields},
            {"type": "click", "article_id": "b", **common_fields},
            {"type": "view", "article_id": "b", "dwell_seconds": 3, **common_fields},
        ]
        client.post("/v1/articles", json=articles).raise_for_status()
        client.post("/v1/experiments", json={"name": "x", "variants": variants}).raise_for_status()
        client.post("/v1/events", json=events).raise_for_status()
        container.cache.update()
        feed = client.get("/v1/feed?user_id=cat").json()
        container.served_queue.flush()
        store = container.store
        CHECKPOINTS.put(store, feed["generation"], Checkpoint(caught_up_at=time.time() - 600))
        LagSampler(container.cache).flush()
        store.generations.create(GENERATION, 2)
        store.generations.update_aliases(GENERATION)
        commit_user_state(store, user_id="bob")
        record = {"id": GENERATION, "status": "ready", "created_at": 1_800_000_000.25}
        record |= {"reader_model": "gru", "dimensions": 2}
        store.documents.put("generation", GENERATION, json.dumps(record).encode())
        httpx.post(f"{opensearch_url}/{settings.store.prefix}-*/_refresh", timeout=60)
        yield settings.store


def search_data_view(store_settings, item, query, **body):
    """Search the data view of the saved object `item`. `query` is KQL."""
    view_key = "index-pattern", item["references"][0]["id"]
    pattern = load_objects(store_settings.prefix)[view_key]["attributes"]["title"]
    body |= {"size": 0, "query": translate_kql(query)}
    response = httpx.post(f"{store_settings.url}/{pattern}/_search", json=body, timeout=60)
    return response.raise_for_status().json()


def translate_kql(text):
    return {"query_string": {"query": text.replace(" or ", " OR ") or "*"}}


def translate_column(column):
    """Return the aggregation that Lens sends for a column that has a `sourceField`."""
    field, operation = {"field": column["sourceField"]}, column["operationType"]
    if operation == "date_histogram":
        return {"date_histogram": field | {"fixed_interval": "36500d", "format": "epoch_millis"}}
    if operation == "terms":
        return {"terms": field}
    name = {"count": "value_count", "unique_count": "cardinality", "max": "max"}[operation]
    return {
        "filter": translate_kql(column.get("filter", {}).get("query", "")),
        "aggs": {} if field["field"] == "___records___" else {"metric": {name: field}},
    }


def compute_chart(store_settings, chart):
    """Return the chart's values by term, or by "" if it has no terms, over all time."""
    state = chart["attributes"]["state"]
    (layer,) = state["datasourceStates"]["formBased"]["layers"].values()
    columns = {id: column for id, column in layer["columns"].items() if "sourceField" in column}
    bucket_ids = [id for id in layer["columnOrder"] if layer["columns"][id]["isBucketed"]]
    aggregations = {id: translate_column(columns[id]) for id in columns if id not in bucket_ids}
    metric_ids = list(aggregations)
    for id in reversed(bucket_ids):
        aggregations = {id: translate_column(columns[id]) | {"aggs": aggregations}}
    response = search_data_view(store_settings, chart, state["query"]["query"], aggs=aggregations)
    rows = {"": response["aggregations"]}
    for id in bucket_ids:
        is_terms = columns[id]["operationType"] == "terms"
        rows = {
            bucket["key"] if is_terms else term: bucket
            for term, row in rows.items()
            for bucket in row[id]["buckets"]
        }
    return {
        term: [row[id].get("metric", {}).get("value", row[id]["doc_count"]) for id in metric_ids]
        for term, row in rows.items()
    }


def test_charts_compute_expected_values_from_real_indices(cluster_settings):
    values = {
        id.removeprefix(f"{cluster_settings.prefix}-"): compute_chart(cluster_settings, item)
        for (type, id), item in load_objects(cluster_settings.prefix).items()
        if type == "lens"
    }
    assert list(values.pop("variants-chart").items()) in ([("new", [1])], [("old", [1])])
    assert values == {
        "events-chart": {"impression": [1], "click": [1], "view": [1]},
        "ctr-chart": {"": [1, 4]},
        "top-articles-chart": {"b": [1]},
        "lag-chart": {"": [pytest.approx(600, abs=60)]},
        "strategies-chart": {"popular": [1]},
    }


def test_table_columns_are_populated(cluster_settings):
    for (type, _), item in load_objects(cluster_settings.prefix).items():
        for field in ["@timestamp", *item["attributes"]["columns"]] if type == "search" else ():
            response = search_data_view(cluster_settings, item, f"_exists_:{field}")
            assert response["hits"]["total"]["value"], field
