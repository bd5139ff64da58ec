"""The README's commands, run verbatim."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from newsstand.data.schemas import serialize_article, serialize_event
from newsstand.settings import Settings
from tests.support.serving import build_process_environment, run_server
from tests.support.trained_dataset import QUICK_SETTINGS, get_events, get_newsroom

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def test_readme_commands_produce_personal_feed(tmp_path):
    _, import_script, request_script = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
    activate, *commands, serve = import_script.splitlines()
    assert (activate.split()[:2], serve.split()[:2]) == (
        ["source", ".venv/bin/activate"],
        ["newsstand", "serve"],
    )
    (tmp_path / "articles.jsonl").write_text(
        "\n".join(json.dumps(serialize_article(article)) for article in get_newsroom().articles)
    )
    clicks = [serialize_event(event) for event in get_events() if event.type == "click"]
    latest_user_id = max(clicks, key=lambda click: click["time"])["user_id"]
    rows = [
        f"{'ann' if click['user_id'] == latest_user_id else click['user_id']},"
        f"{click['article_id']},{click['time']}"
        for click in clicks
    ]
    (tmp_path / "clicks.csv").write_text("\n".join(["visitor,article_id,time", *rows]))
    settings = Settings(home=str(tmp_path / "home")).with_overrides(QUICK_SETTINGS)
    environment = build_process_environment(settings) | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }

    def run_script(script, **variables):
        command = ["bash", "-euc", script]
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment | variables, text=True
        )

    run_script("\n".join(commands))
    with run_server(settings, key="") as server:
        (key,) = re.findall(r"ns_\S+", server.output)
        feed = json.loads(
            run_script(request_script.replace("http://127.0.0.1:8000", server.url), KEY=key)
        )
    assert (feed["strategy"], len(feed["items"])) == ("personal", 20)


def test_docs_pages_are_listed_and_links_resolve():
    pages = sorted((ROOT / "docs").glob("*.md"))
    assert [page.name for page in pages if f"(docs/{page.name})" not in README] == []
    for page in *pages, *ROOT.glob("*.md"):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
