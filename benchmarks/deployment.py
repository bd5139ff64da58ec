"""A simulated installation of a chosen size, built and driven through the command line."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from newsstand.settings import Settings, load_settings
from newsstand.simulator import NewsroomConfig
from tests.support.serving import build_process_environment

BASE_ARTICLE_COUNT, BASE_USER_COUNT = 30_000, 100_000
"""The base size. Its log has about a million events."""

# The feed's groups are those that selection chooses on EB-NeRD, and its trees are of
# full size. No article expires during the benchmark.
SETTINGS_TOML = """
[encoder]
static = ""
dimensions = 500
[blend]
groups = [
    "freshness", "popularity", "gru", "click-through", "shown", "exposure", "visit", "co-read",
    "placement", "labels", "habits", "topics",
]
lists_a_leaf = 1
[feed]
lifetime_hours = 2400
[schedule]
retrain_hours = 0
refit_hours = 0
"""

# A child inherits its parent's peak RSS, so a small intermediate process does the measuring.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class ResourceUsage(NamedTuple):
    """The wall time, CPU time and peak memory of a command."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_command(settings: Settings, *arguments: object) -> ResourceUsage:
    """Run a `newsstand` command with the default thread counts, and return its usage."""
    environment = build_process_environment(settings)
    del environment["OMP_NUM_THREADS"]
    command = [sys.executable, "-m", "service.cli", *map(str, arguments)]
    settings.home_directory.mkdir(parents=True, exist_ok=True)
    with (settings.home_directory / "commands.log").open("ab") as log:
        result = subprocess.run(
            [sys.executable, "-c", _MEASURE_SCRIPT, *command],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=log,
        )
    if result.returncode:
        raise RuntimeError(f"newsstand {arguments[0]} failed; see {log.name}")
    return ResourceUsage(*map(float, result.stdout.split()))


@dataclass(frozen=True)
class BenchmarkDeployment:
    """An embedded deployment in `directory`, at `scale` times the base size."""

    directory: Path
    scale: float

    @property
    def settings(self) -> Settings:
        """Return the settings of the deployment's home directory."""
        return load_settings({"NEWSSTAND_HOME": str(self.directory / "home")})

    @property
    def config(self) -> NewsroomConfig:
        """Return the simulator configuration for `scale`."""
        # Publishing starts a day before the log, and about a quarter of users never visit.
        user_count, articles_per_day = (
            int(1.25 * BASE_USER_COUNT * self.scale),
            int(BASE_ARTICLE_COUNT * self.scale / 2.5),
        )
        return NewsroomConfig(
            seed=7, days=1.5, readers=user_count, articles_per_day=articles_per_day
        )

    def build(self) -> dict[str, ResourceUsage]:
        """Run the build steps that have not yet completed, and return each step's usage."""
        (self.directory / "home").mkdir(parents=True, exist_ok=True)
        (self.directory / "home" / "newsstand.toml").write_text(SETTINGS_TOML)
        data_directory, usage_path = self.directory / "files", self.directory / "costs.json"
        config = self.config
        seed_and_days = "--seed", config.seed, "--days", config.days
        size_options = "--readers", config.readers, "--articles-per-day", config.articles_per_day
        steps = {
            "simulate": ("simulate", *seed_and_days, *size_options, "--output", data_directory),
            "import articles": ("import", "articles", data_directory / "articles.jsonl"),
            "import events": ("import", "events", data_directory / "events.jsonl"),
            "train": ("train",),
        }
        usages = json.loads(usage_path.read_text()) if usage_path.exists() else {}
        for name, arguments in steps.items():
            if name not in usages:
                usages[name] = measure_command(self.settings, *arguments)
                usage_path.write_text(json.dumps(usages))
        return {name: ResourceUsage(*usage) for name, usage in usages.items()}
