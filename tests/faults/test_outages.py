"""The broker, the search engine and the disk fail under load, and recover."""

import os
import resource
import signal
import socket
import subprocess
import sys

import httpx
import pytest
import redis

from tests.support.deployments import create_cluster_settings
from tests.support.http_proxy import HttpProxy
from tests.support.load_generator import LoadGenerator, retry_assertion
from tests.support.processes import TIMEOUT_SECONDS, CommandProcess, run_deployment
from tests.support.servers import OpenSearch
from tests.support.serving import make_auth_header, wait_until
from tests.support.small_dataset import assert_equals_rebuild, get_user_ids, populate_store
from workers.context import AppContext
from workers.runners.celery_app import MESSAGE_TTL_SECONDS, CeleryApp

SHORT_TIMEOUTS = {"store": {"timeout_seconds": 1, "batch_timeout_seconds": 2}}


def wait_for_outage(load, strategy):
    """Wait until writes have been rejected and feeds with `strategy` have been served."""
    initial_count = load.rejected_write_count
    load.wait_until(lambda: load.rejected_write_count > initial_count + 1)
    load.wait_for_strategy(strategy)


def wait_for_recovery(load):
    load.wait_for_strategy("personal")
    load.wait_for_requests()
    load.wait_until_processed()


@pytest.mark.expect_logged_error
def test_broker_stop_flush_and_pause_lose_no_writes(cluster_context, round_count):
    with run_deployment(cluster_context) as running:
        with LoadGenerator(running) as load:
            for _ in range(round_count // 2):
                # Not yet due, so the worker still holds it when the broker stops.
                with CeleryApp(cluster_context.settings) as sender:
                    sender.send_task("run", ["sweep"], countdown=3600)
                load.wait_until_processed()
                running.broker.stop()
                load.wait_for_requests(30)
                running.broker.start()
                load.wait_until_processed()
                with redis.from_url(running.broker.url) as client:
                    client.flushall()
                load.wait_until_processed()
                with running.broker.pause():
                    load.wait_for_requests(100)
        load.assert_uninterrupted()
        load.assert_nothing_lost()


def test_queue_expires_without_workers_and_tasks_run_without_beat(cluster_context):
    with (
        run_deployment(cluster_context, worker_queues=()) as running,
        redis.from_url(running.broker.url) as client,
    ):
        queue = f"{cluster_context.settings.store.prefix}.default"
        running.celery_processes.pop("beat").kill()
        with LoadGenerator(running) as load:
            load.wait_until(lambda: 0 < client.ttl(queue) <= MESSAGE_TTL_SECONDS)
        with CommandProcess(cluster_context.settings, "worker") as worker:
            with LoadGenerator(running) as load:
                load.wait_for_requests(30)
            retry_assertion(lambda: assert_equals_rebuild(cluster_context))
            # The health check of docker-compose.yml.
            ping = [
                sys.executable,
                "-m",
                "celery",
                "--broker",
                running.broker.url,
                "inspect",
                "ping",
            ]
            pong = f"@{socket.gethostname()}: OK".encode()
            wait_until(
                lambda: pong in subprocess.run(ping, capture_output=True).stdout, TIMEOUT_SECONDS
            )
            worker.process.terminate()
            assert worker.process.wait(TIMEOUT_SECONDS) == 0
        assert "visitor-" not in worker.output


@pytest.mark.expect_fallback
@pytest.mark.expect_logged_error
def test_engine_429_triggers_fallback_and_recovers(cluster_context):
    class OverloadedProxy(HttpProxy):
        is_overloaded = False

        def forward(self, *request):
            if self.is_overloaded:
                return 429, b'{"error": {"type": "rejected_execution_exception"}}'
            return super().forward(*request)

        def handle_error(self, *_):
            """Ignore the connection resets of killed processes."""

    with OverloadedProxy(cluster_context.settings.store.url) as proxy:
        context = AppContext(
            cluster_context.settings.with_overrides(SHORT_TIMEOUTS).with_overrides(
                {"store": {"url": proxy.url}}
            )
        )
        with run_deployment(context) as running:
            running.context = cluster_context
            with LoadGenerator(running) as load:
                proxy.is_overloaded = True
                wait_for_outage(load, "fallback")
                proxy.is_overloaded = False
                wait_for_recovery(load)
            assert load.connection_error_count == 0
            load.assert_nothing_lost()


@pytest.mark.expect_fallback
@pytest.mark.expect_logged_error
def test_engine_pause_kill_and_full_disk_lose_no_writes(tmp_path, round_count):
    def block_writes(is_full):
        """Set the write block that the engine applies when its disk is 95% full."""
        url = f"{engine.url}/{settings.store.prefix}-*/_settings"
        block = {"index.blocks.read_only_allow_delete": is_full or None}
        httpx.put(url, json=block, timeout=60).raise_for_status()

    with (
        OpenSearch(heap_size="512m") as engine,
        create_cluster_settings(tmp_path / "home", engine.url) as settings,
    ):
        context = populate_store(settings)
        with run_deployment(AppContext(context.settings.with_overrides(SHORT_TIMEOUTS))) as running:
            running.context = context
            with LoadGenerator(running) as load:
                for _ in range(1 + round_count // 10):
                    with engine.pause():
                        wait_for_outage(load, "fallback")
                    wait_for_recovery(load)

                    engine.stop()
                    wait_for_outage(load, "fallback")
                    engine.start()
                    wait_for_recovery(load)

                    block_writes(True)
                    wait_for_outage(load, "personal")
                    block_writes(False)
                    wait_for_recovery(load)
            assert load.connection_error_count == 0
            load.assert_nothing_lost()


def set_file_size_limit(running, size):
    for pid in (
        running.api.process.pid,
        *running.get_api_worker_pids(),
        *running.get_background_pids(),
    ):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.expect_logged_error
def test_full_embedded_disk_rejects_writes_and_serves_feeds(embedded_context, round_count):
    with run_deployment(embedded_context) as running:
        with LoadGenerator(running) as load:
            load.wait_until_processed()
            for _ in range(round_count):
                set_file_size_limit(running, 0)
                wait_for_outage(load, "personal")
                set_file_size_limit(running, resource.RLIM_INFINITY)
                wait_for_recovery(load)
        assert (load.connection_error_count, set(load.strategy_counts)) == (0, {"personal"})
        load.assert_nothing_lost()


@pytest.mark.expect_logged_error
def test_workers_started_on_full_disk_serve_and_keep_metrics(embedded_context):
    def request_path(path):
        response = httpx.get(
            running.api.url + path, headers=make_auth_header(running.api.key), timeout=60
        )
        return response.raise_for_status()

    with run_deployment(embedded_context) as running:
        wait_until(lambda: len(running.get_api_worker_pids()) == 2)
        set_file_size_limit(running, 0)
        for feed_count in 10, 20:
            for user_id in get_user_ids()[:10]:
                assert request_path(f"/v1/feed?user_id={user_id}").json()["strategy"] == "personal"
            assert (
                f'feeds_total{{strategy="personal"}} {feed_count}.0'
                in request_path("/metrics").text
            )
            killed_pids = running.get_api_worker_pids()
            for worker in killed_pids:
                os.kill(worker, signal.SIGKILL)
            wait_until(
                lambda old_pids=killed_pids: (
                    len({*running.get_api_worker_pids()} - {*old_pids}) == 2
                )
            )
