"""The pins in requirements*.txt and the version ranges in pyproject.toml."""

import os
import re
import site
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.servers import skip_or_fail

ROOT = Path(__file__).parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
CUDA_PACKAGE_PREFIXES = ("cuda-", "nvidia-", "triton")


@pytest.fixture(scope="module")
def run_uv_pip(tmp_path_factory):
    """Return a function that runs `uv pip` with source distributions disabled."""
    environment = os.environ | {
        "UV_CACHE_DIR": str(tmp_path_factory.mktemp("uv")),
        "MACOSX_DEPLOYMENT_TARGET": "14.0",
    }

    def run_command(*arguments):
        command = [sys.executable, "-m", "uv", "pip", *arguments, "--only-binary", ":all:"]
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        if "Failed to fetch" in result.stderr:
            skip_or_fail(f"PyPI is unreachable; set UV_DEFAULT_INDEX to a mirror: {result.stderr}")
        assert result.returncode == 0, result.stderr

    return run_command


@pytest.mark.parametrize(
    "python_version",
    ["3.11", "3.14", *(pytest.param(name, marks=pytest.mark.soak) for name in ["3.12", "3.13"])],
)
@pytest.mark.parametrize(
    ("platform", "requirements_file"),
    [
        ("x86_64-manylinux_2_28", "requirements-dev.txt"),
        ("aarch64-manylinux_2_28", "requirements-dev.txt"),
        ("aarch64-apple-darwin", "requirements-s3.txt"),
    ],
)
def test_every_pin_has_a_wheel(run_uv_pip, platform, requirements_file, python_version):
    # With --no-deps, uv reads the index pages and downloads no package.
    target = ["--python-platform", platform, "--python-version", python_version]
    run_uv_pip("compile", "--no-deps", "--python", sys.executable, *target, requirements_file)


def test_every_dependency_is_pinned_within_its_range():
    pins = dict(re.findall(r"(\S+)==([^\s;]+)", (ROOT / "requirements.txt").read_text()))
    pending, visited = list(map(Requirement, DEPENDENCIES)), set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if requirement in visited or name.startswith(CUDA_PACKAGE_PREFIXES):
            continue
        visited.add(requirement)
        assert name in pins, f"requirements.txt lacks {requirement}"
        assert pins[name] in requirement.specifier, f"{pins[name]} does not satisfy {requirement}"
        pending += (
            child
            for child in map(Requirement, metadata.requires(name) or [])
            for extra in requirement.extras or [""]
            if not child.marker or child.marker.evaluate({"extra": extra})
        )


@pytest.mark.soak
def test_lowest_allowed_versions_work(run_uv_pip, tmp_path):
    venv.create(tmp_path)
    python = tmp_path / "bin" / "python"
    dependencies = [line for line in DEPENDENCIES if Requirement(line).name != "torch"]
    run_uv_pip("install", "--python", python, "--resolution", "lowest-direct", *dependencies)
    # torch and the test tools come from this environment, which is last on the search path.
    (site_packages,) = tmp_path.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    test_paths = [
        "tests/newsstand/formats/test_record_files.py",
        "tests/newsstand/models/test_static_encoder.py",
        "tests/newsstand/models/test_tree_ensemble.py",
        "tests/newsstand/text",
        "tests/service/api/test_server.py",
        "tests/test_format_v1.py",
        "tests/workers/test_commands.py",
    ]
    # This environment registers a plugin that older versions of huggingface-hub lack.
    command = [python, "-m", "pytest", "-p", "no:huggingface_hub", *test_paths]
    subprocess.run([*command, "-k", "not within_two_seconds"], cwd=ROOT, check=True)
