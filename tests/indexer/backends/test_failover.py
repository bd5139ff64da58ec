"""Several URLs in `store.url`: nodes that are dead, hang, lose a response or return."""

import itertools
import logging
import socket
import threading
import traceback
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from indexer.backends.search.node_pool import HEALTH_PATH, parse_node_urls
from indexer.factory import open_store
from newsstand.errors import InvalidInputError, StoreUnavailableError
from newsstand.settings import Settings
from tests.support.deployments import create_cluster_settings
from tests.support.factories import (
    commit_user_state,
    get_ids,
    load_user,
    make_article,
    make_event,
    read_change_stream,
)
from tests.support.http_proxy import HttpProxy
from tests.support.servers import find_free_port, run_opensearch_cluster
from tests.support.serving import wait_until

parametrize_clients = pytest.mark.parametrize("client", ["elasticsearch", "opensearch"])


class NodeProxy(HttpProxy):
    """Stands for one node. `fault` is called after a request has reached the engine."""

    request_count = health_check_count = 0

    def fault(self, path):
        return None

    def forward(self, method, path, headers, body):
        self.authorization = headers.get("authorization")
        self.health_check_count += path == HEALTH_PATH
        self.request_count += path != HEALTH_PATH
        response = super().forward(method, path, headers, body)
        return self.fault(path) or response

    def handle_error(self, *_):
        """An injected fault closes the connection."""


@pytest.fixture
def settings(opensearch_url, tmp_path):
    with create_cluster_settings(tmp_path, opensearch_url) as settings:
        yield settings


@pytest.fixture
def nodes(opensearch_url):
    with NodeProxy(opensearch_url) as first, NodeProxy(opensearch_url) as second:
        yield first, second


def open_store_at(settings, urls, **changes):
    return open_store(settings.with_overrides({"store": {"url": ",".join(urls), **changes}}))


@parametrize_clients
def test_dead_node_is_skipped_and_used_when_it_returns(settings, nodes, client):
    port = find_free_port()
    urls = [f"http://me:p,w@127.0.0.1:{port}", nodes[0].url, nodes[1].url]
    nodes[1].fault = lambda _: (502, b"Bad gateway")
    store = open_store_at(settings, urls, client=client)
    assert store.articles.put_many([make_article("a")]) == 1
    with NodeProxy(settings.store.url, port) as returned:
        wait_until(lambda: store.articles.get_many(["a"]) and returned.request_count)
        assert returned.authorization == f"Basic {b64encode(b'me:p,w').decode()}"


@parametrize_clients
def test_hung_node_gets_only_health_checks_after_its_first_timeouts(settings, nodes, client):
    store = open_store_at(settings, [node.url for node in nodes], client=client, timeout_seconds=1)
    hung, is_resumed = nodes[0], threading.Event()

    def read_concurrently():
        return list(executor.map(store.articles.get_many, [["a"]] * 8))

    with ThreadPoolExecutor(4) as executor:
        hung.fault = lambda _: is_resumed.wait(60) and None
        hung.request_count = 0
        wait_until(lambda: read_concurrently() and hung.request_count)
        timeout_count = hung.request_count
        wait_until(lambda: read_concurrently() and hung.health_check_count)
        assert read_concurrently() == [{}] * 8
        assert hung.request_count == timeout_count <= 4
        is_resumed.set()
        wait_until(lambda: read_concurrently() and hung.request_count > timeout_count)


@parametrize_clients
def test_write_whose_response_is_lost_applies_once_and_reports_success(settings, nodes, client):
    def lose_next_write_response():
        write_numbers = itertools.count()

        def fault(path):
            if "_bulk" in path and next(write_numbers) == 0:
                raise ConnectionResetError

        nodes[0].fault = nodes[1].fault = fault
        return open_store_at(settings, [node.url for node in nodes], client=client)

    store = open_store(settings)
    store.documents.put("rule", "existing", b"1")
    store.events.add_many([make_event("first")], is_live=True)
    assert lose_next_write_response().documents.put("rule", "new", b"2", "")
    assert not lose_next_write_response().documents.put("rule", "existing", b"2", "")
    events = [make_event("first"), make_event("second")]
    assert lose_next_write_response().events.add_many(events, is_live=True) == 1
    assert load_user(store).pending_events == list(store.events.scan()) == events


@parametrize_clients
def test_failure_of_every_node_names_them_without_credentials(client, caplog):
    caplog.set_level(logging.DEBUG)
    password = "hunter" + "2"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ports = listener.getsockname()[1], find_free_port()
        urls = [f"http://me:{password}@127.0.0.1:{port}" for port in ports]
        store = open_store_at(Settings(), urls, client=client, timeout_seconds=0.1)
        with pytest.raises(StoreUnavailableError, match=f"{ports[0]}, .*{ports[1]} did") as failure:
            load_user(store)
    assert password not in "".join(traceback.format_exception(failure.value)) + caplog.text


def test_url_list_is_normalized():
    assert parse_node_urls(" http://a , https://u:p,w@b/engine/,http://a:80/,") == [
        "http://a:80",
        "https://u:p,w@b:443/engine",
    ]


@pytest.mark.parametrize(
    "setting", ["http://a:1,b:2", "http://a,b", "http://a/,redis://u:secret@b", "http://a http://b"]
)
def test_malformed_url_list_is_rejected(setting):
    with pytest.raises(InvalidInputError, match=r"store\.url") as failure:
        parse_node_urls(setting)
    assert "secret" not in str(failure.value)


@pytest.mark.soak
def test_killing_each_of_three_nodes_loses_no_acknowledged_event(tmp_path):
    acknowledged_ids, streamed_ids, is_stopped = [], set(), threading.Event()
    pause_lock = threading.Lock()

    def wait_for_next_request():
        with pause_lock:
            pass
        return not is_stopped.wait(1)

    def write_events(user_id):
        for batch in itertools.takewhile(lambda _: wait_for_next_request(), itertools.count()):
            events = [make_event(f"{user_id}-{batch}-{n}", user_id) for n in range(5)]
            store.events.add_many(events, is_live=True)
            acknowledged_ids.extend(get_ids(events))
            assert set(events) <= set(load_user(store, user_id).pending_events)
            commit_user_state(store, user_id)

    def follow_changes():
        cursor, is_last_read = "", False
        while not is_last_read:
            is_last_read = not wait_for_next_request() and all(writer.done() for writer in writers)
            events, cursor = read_change_stream(store.events.get_changes, cursor, limit=1000)
            streamed_ids.update(get_ids(events))

    def wait_for_traffic():
        expected_count = len(acknowledged_ids) + 50
        wait_until(
            lambda: (
                any(task.done() and task.result() for task in tasks)
                or len(acknowledged_ids) > expected_count
            ),
            300,
        )

    def wait_for_replicas(node):
        url = f"{node.url}/_cluster/health?wait_for_status=green&wait_for_nodes=3&timeout=300s"
        httpx.get(url, timeout=310).raise_for_status()

    with ExitStack() as stack:
        nodes = stack.enter_context(run_opensearch_cluster(3))
        urls = [node.url for node in nodes]
        store = open_store_at(
            Settings(home=str(tmp_path)), urls, timeout_seconds=60, batch_timeout_seconds=120
        )
        store.events.add_many([make_event("creates the indices", "setup")], is_live=True)
        commit_user_state(store, "setup")
        wait_for_replicas(nodes[0])
        executor = stack.enter_context(ThreadPoolExecutor())
        stack.callback(is_stopped.set)
        writers = [executor.submit(write_events, user_id) for user_id in ("ann", "bob")]
        tasks = [*writers, executor.submit(follow_changes)]
        for node in nodes:  # Requests rotate over the nodes, so each is in use when it is killed.
            wait_for_traffic()
            node.stop()
            wait_for_traffic()
            if node is not nodes[-1]:
                with pause_lock:  # Traffic would only slow the start. It resumes for the recovery.
                    node.start()
                wait_for_replicas(node)
        is_stopped.set()
        for task in tasks:
            task.result()  # No call may have failed.
        histories = store.events.get_by_user(["ann", "bob"]).values()
        assert sorted(get_ids(itertools.chain(*histories))) == sorted(acknowledged_ids)
        assert store.events.count() == len(acknowledged_ids) + 1
        assert streamed_ids >= set(acknowledged_ids)
