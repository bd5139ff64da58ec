"""Starting `workers.runners.embedded` processes without importing their dependencies."""

import os
import subprocess
import sys

import msgspec

from newsstand.settings import Settings

BACKGROUND = "background"

_SINGLE_THREAD_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def start_process(
    role: str, settings: Settings, *, use_all_cores: bool = False
) -> subprocess.Popen[bytes]:
    """Start and return a child process for `role`. It exits when this process exits or dies."""
    # -P prevents a `workers` package in the working directory from shadowing this one.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "workers.runners.embedded", role],
        stdin=subprocess.PIPE,
        env=os.environ | ({} if use_all_cores else _SINGLE_THREAD_VARIABLES),
        process_group=0,
    )
    assert process.stdin
    process.stdin.write(msgspec.json.encode([os.getpid(), settings]))
    process.stdin.close()
    return process
