"""Runs the guides' shell commands verbatim."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.serving import build_process_environment, run_server

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


def run_guide(name, server, settings, working_directory):
    """Run the `sh` blocks of a guide, and return the JSON objects that they print."""
    script = "\n".join(
        re.findall(r"```sh\n(.*?)```", (DOCS_DIRECTORY / name).read_text(), re.DOTALL)
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script.replace("http://127.0.0.1:8000", server.url)],
        cwd=working_directory,
        env=build_process_environment(settings) | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def test_guide_commands_produce_a_tracked_personalized_feed(deployment, tmp_path):
    with run_server(deployment, key="") as server:
        (admin_key,) = re.findall(r"ns_\S+", server.output)
        responses = run_guide("integration.md", server, deployment, tmp_path)
        export = server.client.get(
            "/v1/users/ann", headers={"Authorization": f"Bearer {admin_key}"}
        )

    publish_result, first_feed, events_result, personal_feed, next_page, browser_feed = responses
    assert (publish_result["new"], events_result["new"]) == (7, 2)
    assert (first_feed["strategy"], len(first_feed["ids"])) == ("popular", 6)
    assert not {"rates", "rates-again"} <= set(first_feed["ids"])
    assert (personal_feed["strategy"], set(personal_feed["ids"])) == (
        "personal",
        {"new-coach", "transfer"},
    )
    assert len({*personal_feed["ids"], *next_page["ids"], "cup-final"}) == 5
    assert (browser_feed["strategy"], browser_feed["ids"][:2]) == ("personal", personal_feed["ids"])
    served_request_ids = {served_list["request_id"] for served_list in export.json()["served"]}
    assert {event["request_id"] for event in export.json()["events"]} <= served_request_ids


def test_publisher_guide_builds_the_whole_site(deployment, tmp_path):
    with run_server(deployment, key="") as server:
        publish_result, *outputs = run_guide("publisher-site.md", server, deployment, tmp_path)

    steps = {output["step"]: output for output in outputs}
    ids = {name: output["ids"] for name, output in steps.items() if "ids" in output}

    assert publish_result["new"] == 15
    assert (sorted(ids["french"]), ids["paywall"]) == (["festival", "marche"], [])
    assert steps["follow"]["id"] == "oysters"
    assert "Raj Rao" in steps["follow"]["reasons"][0]

    for_you, sport, most_read = (module["ids"] for module in steps["page"]["modules"])
    assert for_you == ["ferry-strike", "oysters"]
    assert sorted(sport) == ["cup-final", "cup-tickets", "regatta"]
    assert len(most_read) == 3
    assert set(most_read) < {"budget", "school", "library", "cheese"}

    assert ids["read-next"] == ["cup-tickets"]
    assert sorted(ids["subscribed"]) == ["bakery", "cup-tactics"]
    assert steps["report"]["surfaces"] == {
        "for-you": {"ctr": 0, "reading_time": None, "conversions": 0},
        "sport": {"ctr": 1 / 3, "reading_time": 45, "conversions": 0.5},
        "most-read": {"ctr": 0, "reading_time": None, "conversions": 0},
        "read-next": {"ctr": 1, "reading_time": 20, "conversions": 0.5},
    }

    assert ids["monday"][0] == ids["tuesday/noah"][0] == "ferry-strike"
    sent_ids = {*ids["monday"], *ids["tuesday/mia"]}
    assert len(sent_ids) == 6
    assert sent_ids.isdisjoint(["ferry-talks", "cup-final", "cup-tickets", "marche", "festival"])
