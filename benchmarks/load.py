"""HTTP load generation with `wrk` on loopback."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support.serving import ADMIN_KEY, wait_until

CONNECTIONS = 4

_WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local path, body = line:match("^(%S+) ?(.*)$")
    requests[#requests + 1] = body == "" and wrk.format("GET", path)
      or wrk.format("POST", path, nil, body)
  end
  sent = math.floor(os.time() * 7919 % #requests)
end
function request()
  sent = sent % #requests + 1
  return requests[sent]
end
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("RESULT %f %f %f %d\\n", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


class LoadResult(NamedTuple):
    """The throughput and latency percentiles of one `wrk` run."""

    requests_per_second: float
    p50_ms: float
    p99_ms: float

    def __str__(self) -> str:
        return "{:,.0f}/s, p50 {:.1f} ms, p99 {:.1f} ms".format(*self)


def run_wrk(url: str, requests: Sequence[str], seconds: int) -> LoadResult:
    """Replay `requests` against `url` for `seconds` and return the result. Raise if any fails.

    Each request is a path to GET, or a path, a space and a JSON body to POST.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        script_path, requests_path = (
            Path(temporary_directory, "load.lua"),
            Path(temporary_directory, "requests"),
        )
        script_path.write_text(_WRK_SCRIPT)
        requests_path.write_text("\n".join(requests))
        command = [
            "wrk",
            "-t1",
            f"-c{CONNECTIONS}",
            f"-d{seconds}",
            "--timeout",
            "10",
            "-s",
            script_path,
        ]
        command += [
            "-H",
            f"Authorization: Bearer {ADMIN_KEY}",
            "-H",
            "Content-Type: application/json",
        ]
        output = subprocess.check_output([*command, url, "--", requests_path], text=True)
    *values, failure_count = map(float, re.search("RESULT (.*)", output)[1].split())
    if failure_count:
        raise RuntimeError(f"{failure_count:.0f} requests failed:\n{output}")
    return LoadResult(*values)


def get_cpu_seconds(pid: object) -> float:
    """Return the user and system CPU time of the process `pid`."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(get_pids: Callable[[], Sequence[object]]) -> None:
    """Wait until the processes from `get_pids` use little CPU time, as after their startup."""

    def is_idle() -> bool:
        initial_seconds = sum(map(get_cpu_seconds, get_pids()))
        time.sleep(3)
        return sum(map(get_cpu_seconds, get_pids())) - initial_seconds < 0.45

    wait_until(is_idle, 900)


def compute_median_result(results: Sequence[LoadResult]) -> LoadResult:
    """Return the median of each field of `results`."""
    return LoadResult(*(sorted(values)[len(results) // 2] for values in zip(*results, strict=True)))
