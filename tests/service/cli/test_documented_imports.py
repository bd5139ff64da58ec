"""Runs the commands of docs/data-formats.md on files in the shape of each system's export."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from service.cli import main

MANUAL = (Path(__file__).parents[3] / "docs/data-formats.md").read_text("utf-8")
URL = "https://example.org/city/tram/"
TIME, MICROSECONDS = "2024-03-04T09:30:00.250Z", 1_709_544_600_250_000

ARC_STORY = {
    "_id": "QX4",
    "type": "story",
    "version": "0.10.9",
    "content_elements": [
        {"_id": "1", "type": "text", "content": "One."},
        {"_id": "2", "type": "raw_html", "content": "<iframe></iframe>"},
        {"_id": "3", "type": "text", "content": "Two."},
    ],
    "created_date": "2024-03-01T08:00:00Z",
    "display_date": TIME,
    "revision": {"published": True},
    "canonical_url": "/city/tram/",
    "headlines": {"basic": "Tram returns", "mobile": ""},
    "description": {"basic": ""},
    "subheadlines": {"basic": "After a year"},
    "source": {"system": "composer", "name": "Valley Times"},
    "taxonomy": {"primary_section": {"name": "City"}, "tags": [{"slug": "t", "text": "Trams"}]},
    "credits": {"by": [{"type": "author", "name": "Desk"}]},
    "promo_items": {"basic": {"type": "image", "url": f"{URL}a.jpg"}},
}
NEWSAPI_ARTICLE = {
    "source": {"id": None, "name": "Valley Times"},
    "title": "Tram returns",
    "description": "After a year",
    "url": URL,
    "urlToImage": f"{URL}a.jpg",
    "publishedAt": TIME,
}
GA4_EVENT = {
    "event_date": "20240304",
    "event_timestamp": str(MICROSECONDS),
    "event_name": "page_view",
    "event_params": [
        {"key": "ga_session_id", "value": {"int_value": "1709544000"}},
        {"key": "page_location", "value": {"string_value": URL}},
    ],
    "user_pseudo_id": "51.17",
    "items": [],
}


def format_enriched_event(event_name):
    cells = {6: event_name, 15: "51.17", 29: URL, 30: '"Tram', 52: '{"a":1,"b":2}'}
    cells |= {124: "2024-03-04 09:30:00.250", 126: event_name}
    return "\t".join(cells.get(index, "") for index in range(131))


ARTICLE = {
    "title": "Tram returns",
    "summary": "After a year",
    "source": "Valley Times",
    "url": URL,
    "published_at": TIME,
}
VIEW = {"type": "view", "user_id": "51.17", "article_id": URL, "time": TIME}
EXPORTS = {
    "arc.json": (
        json.dumps(
            {
                "type": "results",
                "content_elements": [ARC_STORY, ARC_STORY | {"revision": {"published": False}}],
                "count": 2,
            }
        ),
        ARTICLE
        | {"id": "QX4", "body": "One.\n\nTwo.", "category": "City", "tags": ["Trams"]}
        | {"image_url": f"{URL}a.jpg", "attributes": {"author": ["Desk"]}},
    ),
    "newsapi.json": (
        json.dumps(
            {
                "status": "ok",
                "articles": [NEWSAPI_ARTICLE, NEWSAPI_ARTICLE | {"title": "[Removed]"}],
            }
        ),
        ARTICLE | {"id": URL},
    ),
    "ga4.jsonl": (
        f"{json.dumps(GA4_EVENT)}\n{json.dumps(GA4_EVENT | {'event_name': 'scroll'})}",
        VIEW,
    ),
    "snowplow.csv": (
        "event_id,event_name,user_id,domain_userid,page_url,derived_tstamp\n"
        f"1,page_view,,51.17,{URL},2024-03-04 09:30:00.250 UTC\n2,page_ping,,51.17,{URL},\n",
        VIEW | {"event_id": "1"},
    ),
    "enriched.tsv": (
        "\n".join(map(format_enriched_event, ["page_view", "page_ping"])),
        VIEW | {"event_id": "page_view"},
    ),
}


@pytest.mark.parametrize("file_name", EXPORTS)
def test_documented_command_imports_export(tmp_path, monkeypatch, file_name):
    content, expected = EXPORTS[file_name]
    monkeypatch.chdir(tmp_path)
    Path(file_name).write_text(content)
    command = re.search(rf"newsstand (import \w+ {file_name} (.*\\\n)*.*)", MANUAL)[1]
    arguments = shlex.split(command.replace("\\\n", " "))
    runner = CliRunner(env={"NEWSSTAND_HOME": "home"}, catch_exceptions=False)

    preview = runner.invoke(main, [*arguments, "--dry-run"])
    assert not Path("home").exists()
    result = runner.invoke(main, arguments)

    assert "1 skipped by --where; 0 rejected" in result.stdout, result.output
    for output in preview.stdout, runner.invoke(main, ["export", arguments[1]]).stdout:
        assert json.loads(output).items() >= expected.items()
