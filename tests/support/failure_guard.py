"""A pytest plugin that fails a test on an undeclared fallback response or logged error.

The service catches exceptions and returns a fallback, so a test's own assertions can pass while
ranking is broken. A test that causes such a failure on purpose declares it with a marker:

    @pytest.mark.expect_fallback
    @pytest.mark.expect_logged_error("ArithmeticError")

The arguments of `expect_logged_error` are regular expressions, searched in the logger name,
message and traceback. With no arguments it accepts every error. Neither marker requires the
failure to occur. Wrap a subprocess in `watch_log` to have its log file checked too.
"""

import json
import logging
import re
from collections import deque
from contextlib import contextmanager

import flask
import httpx
import pytest

_MAX_REPORTED_FAILURES = 5

# Deques, because other threads append to them while a check removes entries.
_fallback_requests = deque()
_logged_errors = deque()
_log_readers = []


@contextmanager
def watch_log(path):
    """Attribute each error in the JSON Lines file `path` to the test that is running."""
    offset = 0

    def read_new_errors():
        nonlocal offset
        content = path.read_bytes()[offset:] if path.exists() else b""
        complete_lines, newline, _ = content.rpartition(b"\n")
        offset += len(complete_lines) + len(newline)
        _logged_errors.extend(_parse_errors(complete_lines.decode(errors="replace")))

    _log_readers.append(read_new_errors)
    try:
        yield
    finally:
        _log_readers.remove(read_new_errors)
        read_new_errors()


def pytest_configure(config):
    config.addinivalue_line("markers", "expect_fallback: accept responses with strategy fallback")
    config.addinivalue_line(
        "markers", "expect_logged_error(*patterns): accept matching logged errors, by default all"
    )


@pytest.fixture(scope="session", autouse=True)
def record_failures():
    """Record this process's error logs, httpx clients' responses and Flask apps' responses."""
    create_record, send = logging.getLogRecordFactory(), httpx.Client.send

    # Not a handler: commands that run in this process replace the root logger's handlers.
    def create_checked_record(*arguments, **options):
        record = create_record(*arguments, **options)
        if record.exc_info or (record.levelno or 0) >= logging.ERROR:
            _logged_errors.append(f"{record.name}: {logging.Formatter().format(record)}")
        return record

    def send_checked(client, request, **options):
        response = send(client, request, **options)
        if not options.get("stream") and _is_fallback(response.content):
            _fallback_requests.append(f"{request.method} {request.url.path}")
        return response

    def check_flask_response(_, response):
        if response.is_sequence and _is_fallback(response.get_data()):
            _fallback_requests.append(f"{flask.request.method} {flask.request.path}")

    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        flask.request_finished.connected_to(check_flask_response),
    ):
        monkeypatch.setattr(httpx.Client, "send", send_checked)
        logging.setLogRecordFactory(create_checked_record)
        yield
        logging.setLogRecordFactory(create_record)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _fail_on_undeclared_failures(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    with _fail_on_undeclared_failures(item):
        return (yield)


@contextmanager
def _fail_on_undeclared_failures(item):
    try:
        yield
    finally:
        # Also when the test has failed, so that nothing is attributed to the next test.
        failures = _pop_undeclared_failures(item)
        report = "\n\n".join(failures[:_MAX_REPORTED_FAILURES])
        if failures:
            item.add_report_section("call", "undeclared failures", report)
    if failures:
        pytest.fail(f"{len(failures)} undeclared failure(s):\n\n{report}", pytrace=False)


def _pop_undeclared_failures(item):
    for read_new_errors in list(_log_readers):
        read_new_errors()
    errors, requests = _pop_distinct(_logged_errors), _pop_distinct(_fallback_requests)
    patterns = [
        pattern
        for marker in item.iter_markers("expect_logged_error")
        for pattern in marker.args or [""]
    ]
    failures = [
        f"Logged error (marker expect_logged_error): {error}"
        for error in errors
        if not any(re.search(pattern, error) for pattern in patterns)
    ]
    if not item.get_closest_marker("expect_fallback"):
        failures += [
            f"Fallback response (marker expect_fallback): {request}" for request in requests
        ]
    return failures


def _pop_distinct(queue):
    return list(dict.fromkeys(queue.popleft() for _ in range(len(queue))))


def _is_fallback(body):
    """Return whether the response `body` is a fallback feed, or a batch that contains one."""
    if b'"fallback"' not in body:
        return False
    document = _parse_object(body)
    feeds = document.get("feeds")
    batch = feeds.values() if isinstance(feeds, dict) else []
    return any(feed.get("strategy") == "fallback" for feed in (document, *batch))


def _parse_errors(text):
    for line in text.splitlines():
        record = _parse_object(line)
        if record.get("level") in ("error", "critical") or "traceback" in record:
            yield f"{record['logger']}: {record['message']}\n{record.get('traceback', '')}".strip()
    # An uncaught exception is printed as plain text.
    yield from re.findall(r"(?m)^Traceback \(most recent call last\):\n(?: .*\n)*.*", text)


def _parse_object(text):
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
