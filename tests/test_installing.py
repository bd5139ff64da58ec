"""An installed copy works outside the checkout, even beside directories named like its packages."""

import os
import re
import site
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.deployments import create_cluster_settings
from tests.support.failure_guard import watch_log
from tests.support.servers import find_free_port
from tests.support.serving import ADMIN_KEY, build_process_environment, make_auth_header, wait_until
from tests.support.trained_dataset import QUICK_SETTINGS

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def install_in_venv(directory, source, *, fresh=False):
    """Install `source` in a new venv. Unless `fresh`, reuse this environment's dependencies."""
    venv.create(directory / "env")
    python = directory / "env" / "bin" / "python"
    if not fresh:
        (site_packages,) = (directory / "env").glob("lib/*/site-packages")
        (site_packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    options = (
        ["--constraint", ROOT / "requirements.txt"]
        if fresh
        else ["--no-deps", "--ignore-installed"]
    )
    subprocess.run([*PIP, "--python", python, "install", *options, source], check=True)
    for name in "service", "workers":
        (directory / name).mkdir()
        (directory / name / "__init__.py").write_text("raise ImportError('the wrong package')")
    return directory


def build_wheel(directory):
    """Build a wheel from the working copies of the tracked files, and return its path."""
    names = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    for name in (name for name in names if (ROOT / name).exists()):
        (directory / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "source" / name).write_bytes((ROOT / name).read_bytes())
    subprocess.run(
        [*PIP, "wheel", "--no-deps", "--wheel-dir", directory, directory / "source"], check=True
    )
    return next(directory.glob("*.whl"))


@pytest.fixture(
    scope="module",
    params=["wheel", pytest.param("git", marks=pytest.mark.soak)],
)
def install_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("elsewhere")
    if request.param == "git":
        return install_in_venv(directory, f"git+{ROOT.as_uri()}", fresh=True)
    return install_in_venv(directory, build_wheel(tmp_path_factory.mktemp("build")))


@contextmanager
def start_command(directory, environment, *arguments):
    log_path = directory / f"{arguments[0]}.log"
    with log_path.open("w") as output:
        command = [directory / "env" / "bin" / "newsstand", *arguments]
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=output
        )
    with watch_log(log_path):
        try:
            yield process, log_path
        finally:
            process.terminate()
            process.wait(60)


def wait_for_server_url(process, log_path):
    wait_until(lambda: "Listening" in log_path.read_text() or process.poll() is not None, 400)
    assert process.poll() is None, log_path.read_text()
    return re.search(r"Listening on (\S+)", log_path.read_text())[1]


def test_all_package_files_are_installed(install_directory):
    (packages,) = (install_directory / "env").glob("lib/*/site-packages")
    command = ["git", "ls-files", "newsstand", "indexer", "workers", "service", "es_mappings"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert [name for name in names if not (packages / name).exists()] == []


def test_installed_demo_serves_pages(install_directory):
    with start_command(install_directory, os.environ, "demo", "--port", "0") as (process, log_path):
        url = wait_for_server_url(process, log_path)
        front_page = re.search(r"Front page +(\S+)", log_path.read_text())[1]
        assert httpx.get(front_page).status_code == httpx.get(f"{url}/docs").status_code == 200
    assert "Traceback" not in log_path.read_text()


def test_installed_cluster_serves_personal_feed(install_directory, opensearch_url, redis_url):
    with create_cluster_settings(install_directory / "home", opensearch_url) as settings:
        overrides = {
            "admin_key": ADMIN_KEY,
            "broker": {"url": redis_url},
            "api": {"port": find_free_port()},
        }
        environment = build_process_environment(settings.with_overrides(QUICK_SETTINGS | overrides))
        for arguments in ["simulate", "--readers", "40", "--days", "2"], ["train"]:
            with start_command(install_directory, environment, *arguments) as (process, log_path):
                assert process.wait(300) == 0, log_path.read_text()
        with (
            start_command(install_directory, environment, "worker"),
            start_command(install_directory, environment, "serve") as server,
            httpx.Client(
                base_url=wait_for_server_url(*server),
                headers=make_auth_header(ADMIN_KEY),
                timeout=60,
            ) as client,
        ):

            def get_feed():
                return client.get("/v1/feed?user_id=newcomer").json()

            click = {
                "type": "click",
                "user_id": "newcomer",
                "article_id": get_feed()["items"][0]["id"],
            }
            client.post("/v1/events", json=click).raise_for_status()
            wait_until(lambda: get_feed()["strategy"] == "personal", 90)
