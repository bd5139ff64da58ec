"""The compose file, as parsed by Docker Compose."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from newsstand.settings import load_settings
from tests.support.servers import get_conda_environment, skip_or_fail

COMPOSE_FILE = Path(__file__).parents[1] / "docker-compose.yml"
SECRETS = ["ELASTIC_PASSWORD", "KIBANA_PASSWORD", "REDIS_PASSWORD", "NEWSSTAND_ADMIN_KEY"]


def run_compose_config(secrets):
    compose = get_conda_environment() / "bin/docker-compose"
    if not compose.exists():
        skip_or_fail(f"install conda-forge's docker-compose as {compose}")
    command = [
        compose,
        "--file",
        COMPOSE_FILE,
        "--env-file",
        "/dev/null",
        "config",
        "--format",
        "json",
    ]
    environment = {name: f"{name.lower()}-0123456789" for name in secrets}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = run_compose_config(SECRETS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    result = run_compose_config(set(SECRETS) - {secret})
    assert result.returncode != 0
    assert secret in result.stderr


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_long_running_services_have_health_checks(services):
    unchecked = [name for name, service in services.items() if "healthcheck" not in service]
    assert unchecked == ["kibana-password"]


def test_documented_recipe_waits_until_kibana_is_available(services):
    guide = (COMPOSE_FILE.parent / "docs" / "cluster.md").read_text()
    up_command, install_command = re.findall(r"^docker compose .*", guide, re.MULTILINE)
    assert "kibana install" in install_command
    assert "--wait" in up_command.split()
    # Other paths return 200 while Kibana starts.
    assert services["kibana"]["healthcheck"]["test"][-1].endswith("/api/status")
    # `--wait` fails on a container that exits, unless another one depends on its completion.
    dependency = services["kibana"]["depends_on"]["kibana-password"]
    assert dependency["condition"] == "service_completed_successfully"


@pytest.mark.parametrize("name", ["api", "worker", "trainer", "beat"])
def test_application_services_share_store_broker_and_models(services, name, tmp_path):
    settings = load_settings(services[name]["environment"] | {"NEWSSTAND_HOME": str(tmp_path)})
    assert settings.store.url == "http://elasticsearch:9200"
    assert settings.store.password == services["elasticsearch"]["environment"]["ELASTIC_PASSWORD"]
    assert services["redis"]["command"][-1] in settings.broker.url
    mounts = {volume["source"]: volume["target"] for volume in services[name]["volumes"]}
    assert mounts["models"] == settings.models_url
