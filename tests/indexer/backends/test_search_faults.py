"""The search backend when requests are interrupted, rejected or time out."""

import itertools
import socket
import ssl
import threading
from base64 import b64encode

import httpx
import pytest

from indexer.factory import open_store
from indexer.store import FORMAT_VERSION, StateUpdate
from newsstand.errors import CorruptDataError, InvalidInputError, StoreUnavailableError
from newsstand.settings import Settings, load_settings
from newsstand.timestamps import DAY
from tests.support.deployments import (
    create_cluster_settings,
    list_index_names,
    settings_to_environment,
)
from tests.support.factories import (
    GENERATION,
    NOW,
    commit_user_state,
    get_ids,
    load_user,
    make_article,
    make_encoding,
    make_event,
    read_change_stream,
)
from tests.support.http_proxy import HttpProxy
from tests.support.servers import create_certificate, find_free_port

parametrize_clients = pytest.mark.parametrize("client", ["elasticsearch", "opensearch"])


class FaultInjectingProxy(HttpProxy):
    """Forwards `remaining_writes` more writes, then fails every request, to simulate a crash."""

    remaining_writes = float("inf")

    def forward(self, method, path, headers, body):
        self.authorization = headers.get("authorization")
        if self.remaining_writes <= 0:
            return 502, b"Bad gateway"
        self.remaining_writes -= "_bulk" in path or "_delete_by_query" in path
        return super().forward(method, path, headers, body)


@pytest.fixture
def relay(opensearch_url):
    with FaultInjectingProxy(opensearch_url) as relay:
        yield relay


@pytest.fixture
def settings(opensearch_url, tmp_path):
    with create_cluster_settings(tmp_path, opensearch_url) as settings:
        yield settings


def open_store_at(settings, url, **changes):
    return open_store(settings.with_overrides({"store": {"url": url, **changes}}))


def run_with_write_limit(relay, writes, action, *arguments):
    relay.remaining_writes = writes
    try:
        action(*arguments)
    except StoreUnavailableError:
        return True
    finally:
        relay.remaining_writes = float("inf")
    return False


@pytest.mark.parametrize("count", [1, 60])
def test_retry_after_crash_at_any_write_stores_each_event_once(settings, relay, count):
    store = open_store_at(settings, relay.url)
    store.events.add_many([make_event("makes the indices")])
    for writes in itertools.count(1):
        user_id, event_ids = f"user{writes}", [f"{writes}-{n:02}" for n in range(count)]
        store.articles.put_many([make_article(user_id, received_at=NOW + 99 * DAY)])
        first, retry = (
            [make_event(name, user_id, user_id, time, received_at=time + DAY) for name in event_ids]
            for time in (NOW, NOW + 40 * DAY)
        )
        crashed = run_with_write_limit(relay, writes, store.events.add_many, first)
        store.events.add_many(retry)
        logged = [stored for stored in store.events.scan() if stored.user_id == user_id]
        assert sorted(get_ids(logged)) == event_ids
        assert sorted(load_user(store, user_id).pending_events, key=lambda e: e.id) == sorted(
            logged, key=lambda e: e.id
        )
        assert store.articles.get_many([user_id])[user_id].effective_published_at == logged[0].time
        if not crashed:
            break
    assert writes >= 3


def test_interrupted_reassignment_completes_on_retry(settings, relay):
    store = open_store_at(settings, relay.url)
    for writes in itertools.count(1):
        guest, account = f"guest{writes}", f"account{writes}"
        events = [make_event(f"{writes}-{n:02}", guest) for n in range(60)]
        store.events.add_many(events)
        crashed = run_with_write_limit(relay, writes, store.users.reassign, guest, account)
        store.users.reassign(guest, account)
        assert load_user(store, guest) is None
        assert sorted(get_ids(load_user(store, account).pending_events)) == get_ids(events)
        assert get_ids(e for e in store.events.scan() if e.user_id == account) == get_ids(events)
        if not crashed:
            break
    assert writes >= 4


@parametrize_clients
def test_items_rejected_with_429_are_retried_until_timeout(settings, relay, client):
    def set_write_block(value):
        url = f"{settings.store.url}/{settings.store.prefix}-articles/_settings"
        httpx.put(url, json={"index.blocks.read_only_allow_delete": value}).raise_for_status()

    store = open_store_at(settings, relay.url, client=client)
    store.articles.put_many([make_article("a")])
    set_write_block(True)
    short_timeout_store = open_store_at(
        settings, relay.url, client=client, batch_timeout_seconds=1.5
    )
    with pytest.raises(StoreUnavailableError, match=r"TOO_MANY_REQUESTS|Timeout"):
        short_timeout_store.articles.put_many([make_article("b")])
    threading.Timer(0.5, set_write_block, [None]).start()
    assert store.articles.put_many([make_article("c")]) == 1
    assert "c" in store.articles.get_many(["c"])


def test_rejected_item_in_successful_bulk_raises(settings):
    store = open_store(settings)
    with pytest.raises(StoreUnavailableError, match="rejected"):
        store.articles.put_many(
            [make_article("valid"), make_article("oversized", category="x" * 40_000)]
        )


@pytest.mark.parametrize("client", ["auto", "opensearch"])
def test_store_opened_while_engine_is_down_recovers(settings, client):
    port = find_free_port()
    store = open_store_at(settings, f"http://me:secret@127.0.0.1:{port}", client=client)
    with pytest.raises(StoreUnavailableError, match="did not respond") as failure:
        store.count_records()
    assert "secret" not in str(failure.value)
    with HttpProxy(settings.store.url, port):
        assert store.count_records().events == 0


@parametrize_clients
def test_unresponsive_engine_times_out(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        store = open_store_at(Settings(), url, client=client, timeout_seconds=0.1)
        with pytest.raises(StoreUnavailableError, match="Timeout"):
            load_user(store)


@parametrize_clients
def test_credentials_are_sent_and_private_ca_is_trusted(settings, tmp_path, client):
    pem = tmp_path / "own.pem"
    create_certificate(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    relay = FaultInjectingProxy(settings.store.url)
    relay.socket = context.wrap_socket(relay.socket, server_side=True)
    with relay:
        url, tls_options = (
            relay.url.replace("http", "https"),
            {"client": client, "ca_file": str(pem)},
        )
        with pytest.raises(StoreUnavailableError):
            open_store_at(settings, url, client=client).count_records()
        open_store_at(settings, url, api_key="a2V5", **tls_options).articles.get_many(["a"])
        assert relay.authorization == "ApiKey a2V5"
        open_store_at(settings, url, user="me", password="p@ss:w", **tls_options).articles.get_many(
            ["a"]
        )
        assert relay.authorization == f"Basic {b64encode(b'me:p@ss:w').decode()}"


@pytest.mark.parametrize("url", ["localhost:9200", "redis://127.0.0.1", "http://127.0.0.1:port"])
def test_malformed_url_error_names_the_setting(url):
    with pytest.raises(InvalidInputError, match=r"store\.url"):
        open_store_at(Settings(), url)


def test_write_fails_if_index_alias_is_missing(settings):
    store, alias = open_store(settings), f"{settings.store.prefix}-articles"
    store.articles.put_many([make_article("a")])
    httpx.delete(f"{settings.store.url}/{alias}-v1/_alias/{alias}", timeout=60).raise_for_status()
    with pytest.raises(StoreUnavailableError, match="lacks its alias"):
        store.articles.put_many([make_article("b")])


def test_newer_format_is_rejected_without_writes(settings):
    url, prefix = settings.store.url, settings.store.prefix
    meta = {"_meta": {"newsstand": prefix, "format": FORMAT_VERSION + 1}}
    httpx.put(f"{url}/{prefix}-articles-v9", json={"mappings": meta}, timeout=60).raise_for_status()
    with pytest.raises(CorruptDataError, match="upgrade"):
        open_store(settings)
    assert list_index_names(url, prefix) == [f"{prefix}-articles-v9"]


def test_aliases_follow_active_generation_and_dropped_one_is_not_recreated(settings):
    store, url, prefix = open_store(settings), settings.store.url, settings.store.prefix
    for generation in GENERATION, "untrained":
        store.generations.create(generation, 2)
    for generation in GENERATION, "untrained", "untrained":
        store.generations.update_aliases(generation)
        for alias, index_kind in ("vectors", "encodings"), ("readers", "states"):
            indices = httpx.get(f"{url}/_alias/{prefix}-{alias}").json()
            assert list(indices) == [f"{prefix}-{index_kind}-{generation}-v1"]
    store.events.add_many([make_event("e")])
    store.generations.drop(GENERATION)
    store.generations.put_encodings(GENERATION, [(make_article("a"), make_encoding())])
    store.users.put_states(
        GENERATION, [StateUpdate("ann", b"late", load_user(store).version_token)]
    )
    assert not [name for name in list_index_names(url, prefix) if GENERATION in name]


def test_no_index_retains_erased_or_expired_user(settings):
    store = open_store(settings)
    store.events.add_many(
        [make_event("e", "erased"), make_event("l", "expired", received_at=NOW - 99 * DAY)]
    )
    commit_user_state(store, "erased")
    commit_user_state(store, "expired")
    store.users.delete("erased")
    store.events.delete_expired(NOW - DAY)
    all_indices_url = f"{settings.store.url}/{settings.store.prefix}-*"
    httpx.post(f"{all_indices_url}/_refresh", timeout=60)
    assert httpx.get(f"{all_indices_url}/_count?q=user_id:*").json()["count"] == 0


def test_multi_shard_change_stream_misses_no_concurrent_write(settings):
    store, seen, cursor = open_store_at(settings, settings.store.url, shards=3), [], ""

    def write(user_id):
        for batch in range(5):
            store.events.add_many([make_event(f"{user_id}{batch}{n}", user_id) for n in range(8)])

    writers = [threading.Thread(target=write, args=[user_id]) for user_id in "abc"]
    for writer in writers:
        writer.start()
    finished = False
    while not finished:
        finished = not any(writer.is_alive() for writer in writers)
        items, cursor = read_change_stream(store.events.get_changes, cursor, limit=7)
        seen += get_ids(items)
    assert len(seen) == len(set(seen)) == 120
    assert len(cursor) < 100


def test_settings_round_trip_through_environment(settings):
    changed = settings.with_overrides({"feed": {"category_lifetime_hours": {"sport": 2}}})
    assert load_settings(settings_to_environment(changed)) == changed
