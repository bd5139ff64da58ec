"""Repeated and concurrent administrative actions, and their audit log."""

from concurrent.futures import ThreadPoolExecutor

from newsstand.settings import Settings
from tests.support.api_client import ApiClient, assert_success
from tests.support.commands import run_command
from tests.support.serving import run_in_process

VARIANTS = [{"name": "a", "percent": 50}, {"name": "b", "percent": 50, "ranking": "newest"}]


def test_repeated_actions_are_applied_and_logged_once(deployment):
    with run_in_process(deployment) as (container, client):
        api = ApiClient(client, container)
        api.post("/v1/articles", [{"id": id, "title": f"Zürich {id}"} for id in "abc"])
        with ThreadPoolExecutor(4) as executor:
            rules = list(executor.map(lambda _: api.create_rule("block", tag="x"), range(4)))
        assert rules == [rules[0]] * 4
        assert len(api.get("/v1/rules")["rules"]) == 1
        for reason in "", "", "Court order", "Court order", "":
            assert_success(client.delete("/v1/articles/b", params={"reason": reason}))
        for _ in range(2):
            client.post("/v1/experiments", json={"name": "trial", "variants": VARIANTS})
        assert "has ended" in run_command(deployment, "experiments", "stop", "trial").output
        api.post("/v1/experiments", {"name": "next", "variants": VARIANTS})
        output = run_command(deployment, "experiments", "stop", "trial").output
        assert "had already ended; next is still running" in output

        pages = [api.get("/v1/audit", limit=2)]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(api.get("/v1/audit", limit=2, cursor=cursor))
        entries = [entry for page in pages for entry in page["entries"]]
        assert len(pages) == 3
        assert [
            (entry["deed"], entry["actor"], entry.get("experiment") or entry.get("reason"))
            for entry in entries
        ] == [
            ("start_experiment", "admin_key", "next"),
            ("stop_experiment", "command line", "trial"),
            ("start_experiment", "admin_key", "trial"),
            ("withdraw", "admin_key", "Court order"),
            ("withdraw", "admin_key", None),
            ("create_rule", "admin_key", None),
        ]
        (withdrawn,) = api.get("/v1/articles", withdrawn=True)["articles"]
        assert (withdrawn["id"], withdrawn["withdrawal"]["reason"]) == ("b", "Court order")
        assert api.get("/v1/articles", q="zurich", limit=2)["next_offset"] == 2
        assert api.get("/v1/articles", q="zurich", limit=2, offset=2)["next_offset"] is None


def test_local_times_are_in_the_newsroom_zone_and_must_be_unambiguous(tmp_path):
    settings = Settings(home=str(tmp_path), timezone="Europe/London")
    with run_in_process(settings) as (_, client):
        for ends_at, field, expected_text in [
            ("2040-07-01T18:00", "ends_at", "2040-07-01T17:00:00Z"),
            ("2040-10-28T01:30+00:00", "ends_at", "2040-10-28T01:30:00Z"),
            ("2040-03-25T01:30", "detail", "ends_at: 2040-03-25 01:30 does not exist"),
            ("2040-10-28T01:30", "detail", "2040-10-28T01:30:00+01:00 or 2040-10-28T01:30:00Z"),
        ]:
            rule = {"action": "block", "tag": "x", "ends_at": ends_at}
            assert expected_text in client.post("/v1/rules", json=rule).json()[field]
        client.post("/v1/experiments", json={"name": "trial", "variants": VARIANTS})
    output = run_command(settings, "experiments", "list", NEWSSTAND_TIMEZONE="Asia/Kolkata").output
    assert "+05:30" in output
