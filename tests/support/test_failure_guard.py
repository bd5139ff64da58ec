"""The `failure_guard` plugin, run on a generated test file in a separate pytest process."""

import re
import subprocess
import sys

TEST_SOURCE = """
import logging

import httpx
import pytest

from tests.support.failure_guard import watch_log

ERROR_LINE = '{"level": "error", "logger": "service", "message": "disk full"}\\n'


def request_feed(body):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=body))
    httpx.Client(transport=transport).get("http://127.0.0.1/v1/feed")


@pytest.fixture(scope="module")
def log_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "server.log"
    with path.open("w", buffering=1) as file, watch_log(path):
        yield file


def test_fails_on_fallback():
    request_feed({"strategy": "fallback"})


def test_fails_on_fallback_in_batch():
    request_feed({"feeds": {"ann": {"strategy": "fallback"}}})


@pytest.mark.expect_fallback
def test_passes_with_fallback_marker():
    request_feed({"strategy": "fallback"})


def test_fails_on_warning_with_exception():
    logging.warning("retrying", exc_info=ValueError())


@pytest.mark.expect_logged_error("disk full")
def test_fails_on_other_error():
    logging.error("timeout")


def test_fails_on_subprocess_error(log_file):
    log_file.write(ERROR_LINE)


def test_fails_on_uncaught_subprocess_exception(log_file):
    log_file.write("Traceback (most recent call last):\\n  File x\\nValueError\\n")


@pytest.mark.expect_logged_error("disk full")
def test_passes_with_error_marker(log_file):
    log_file.write(ERROR_LINE)


def test_passes_after_errors_of_earlier_tests(log_file):
    request_feed({"strategy": "personal"})
"""


def test_only_undeclared_failures_fail_a_test(tmp_path, pytestconfig):
    path = tmp_path / "test_generated.py"
    path.write_text(TEST_SOURCE)
    command = [sys.executable, "-m", "pytest", "-v", "-p", "tests.support.failure_guard", path]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    expected = [
        (name, "FAILED" if name.startswith("test_fails") else "PASSED")
        for name in re.findall(r"def (test_\w+)", TEST_SOURCE)
    ]
    assert re.findall(r"::(test_\w+) (PASSED|FAILED|ERROR)", result.stdout) == expected
