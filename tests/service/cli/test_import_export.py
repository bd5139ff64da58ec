import json
import time

import pytest
from click.testing import CliRunner

from indexer.backends.sqlite import open_sqlite_store
from indexer.factory import open_store
from indexer.repositories.identities import erase_user
from newsstand.timestamps import DAY, HOUR
from service.cli import main
from tests.support.deployments import settings_to_environment

PAST_TIME = 1_600_000_000


class CliInstallation:
    def __init__(self, directory):
        self.directory = directory
        self.store = open_sqlite_store(directory)

    def run_command(self, *arguments, input=None, expected_exit_code=0):
        environment = {"NEWSSTAND_HOME": str(self.directory)}
        result = CliRunner().invoke(main, arguments, input, environment, catch_exceptions=False)
        assert result.exit_code == expected_exit_code, result.output
        return result

    def import_records(self, record_type, records, *options, expected_exit_code=0):
        text = records if isinstance(records, str) else "\n".join(map(json.dumps, records))
        return self.run_command(
            "import", record_type, "-", *options, input=text, expected_exit_code=expected_exit_code
        ).output

    def export_records(self):
        return {
            record_type: self.run_command("export", record_type).stdout
            for record_type in ("articles", "events")
        }

    def get_article(self, id):
        return self.store.articles.get_many([id])[id]


@pytest.fixture
def installation(tmp_path):
    return CliInstallation(tmp_path / "home")


def make_view_event(article_id="a", **fields):
    return {"type": "view", "user_id": "u", "article_id": article_id, **fields}


def test_import_reports_counts_and_rejected_rows(installation):
    log = f"reader,article_id,time,device\nu,a,{PAST_TIME},x\nu,a,{PAST_TIME},y\nu,b,soon,x\n"
    output = installation.import_records(
        "events", log, "--type", "click", "--map", "user_id=reader", expected_exit_code=1
    )
    assert "line 4: time: 'soon'" in output
    assert output.count("'device'") == 1
    assert "2 accepted (1 new, 1 already there); 1 rejected" in output


@pytest.mark.parametrize("options", [(), ("--shift-to-now",)])
def test_import_is_idempotent_for_past_untimed_and_future_events(installation, options):
    events = [
        make_view_event(time=PAST_TIME),
        make_view_event("b"),
        make_view_event("c", time=time.time() + 9 * DAY),
    ]
    installation.import_records("events", events, "--allow-future", *options)
    initial_export = installation.export_records()
    assert "0 new, 3 already" in installation.import_records(
        "events", events, "--allow-future", *options
    )
    assert installation.export_records() == initial_export
    assert installation.store.events.get_time_range()[1] <= time.time()


def test_event_types_are_renamed_and_filtered(installation):
    log = "action,user_id,article_id\nRead,u,a\nbuy,u,\nscroll,u,a\n"
    options = "--map", "type=action", "--rename-type", "read=view", "--where", "action!=scroll"
    output = installation.import_records("events", log, *options, "--rename-type", "buy=conversion")
    assert "2 accepted" in output
    assert [event.type for event in installation.store.events.scan()] == ["view", "conversion"]


def test_unmapped_time_column_stores_nothing(installation):
    output = installation.import_records(
        "events", [make_view_event(seen=PAST_TIME)], expected_exit_code=1
    )
    assert "--map time=seen" in output
    assert installation.store.count_records().events == 0


@pytest.mark.parametrize("kind", ["articles", "events", "feed", "wordpress", "mind"])
def test_dry_run_prints_records_and_changes_nothing(deployment, tmp_path, kind):
    post = {"id": 7, "link": "https://example.org/7", "date_gmt": "2020-09-13T12:26:40"}
    contents = {
        "articles": f"id,title,published_at\n7,Rain,{PAST_TIME}",
        "events": json.dumps(make_view_event("7", time=PAST_TIME)),
        "feed": "<rss version='2.0'><channel><item><guid>7</guid><title>Rain</title>"
        "<pubDate>13 Sep 2020 12:26:40 GMT</pubDate></item></channel></rss>",
        "wordpress": json.dumps([post | {"status": "publish", "title": {"rendered": "Rain"}}]),
        "news.tsv": "7\tnews\t\tRain\t\t\t\t",
        "behaviors.tsv": "1\tu\t9/13/2020 2:00:00 PM\t\t7-1",
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    store = open_store(deployment)
    document_kinds = store.documents.get_kinds()
    arguments = ["import", kind, str(tmp_path if kind == "mind" else tmp_path / kind), "--dry-run"]
    if kind != "wordpress":
        arguments.append("--shift-to-now")

    result = CliRunner().invoke(main, arguments, env=settings_to_environment(deployment))

    assert result.exit_code == 0, result.output
    record = json.loads(result.stdout.splitlines()[0])
    assert record.get("id", record.get("article_id")) == "7"
    assert store.count_records() == (0, 0, 0)
    assert store.documents.get_kinds() == document_kinds


def test_far_future_times_are_rejected_by_default(installation):
    assert "--allow-future" in installation.import_records(
        "events", [make_view_event(time="2612-01-01")], expected_exit_code=1
    )
    assert installation.store.count_records().events == 0


def test_untimed_events_keep_file_order_with_backfill_first(installation):
    untimed_events = [make_view_event(id, backfill=id in "yx") for id in "dcbyx"]
    installation.import_records("events", [make_view_event(time=PAST_TIME), *untimed_events])
    assert "".join(event.article_ids[0] for event in installation.store.events.scan()) == "yxadcb"


def test_upsert_preserves_publication_time_and_withdrawal(installation):
    installation.import_records(
        "articles", [{"id": "a", "title": "One", "published_at": PAST_TIME}]
    )
    installation.store.articles.set_withdrawn("a", True)
    installation.import_records("articles", [{"id": "a", "title": "Two", "withdrawn": False}])
    article = installation.get_article("a")
    assert (article.title, article.published_at, article.withdrawn) == ("Two", PAST_TIME, True)


@pytest.mark.parametrize("order", [("articles", "events"), ("events", "articles")])
def test_time_shift_is_independent_of_import_order(installation, order):
    records = {
        "articles": [
            {"id": "a", "title": "T", "published_at": PAST_TIME, "expires_at": PAST_TIME + DAY}
        ],
        "events": [
            make_view_event(time=PAST_TIME + HOUR),
            make_view_event(time=PAST_TIME + 3 * DAY),
        ],
    }
    for record_type in order:
        installation.import_records(record_type, records[record_type], "--shift-to-now")
    first, last = installation.store.events.get_time_range()
    assert last == pytest.approx(time.time(), abs=60)
    assert first == last - 3 * DAY + HOUR
    assert installation.get_article("a").published_at == last - 3 * DAY
    assert installation.get_article("a").expires_at == last - 2 * DAY
    initial_export = installation.export_records()
    for record_type in order:
        assert "(0 new" in installation.import_records(
            record_type, records[record_type], "--shift-to-now"
        )
    assert installation.export_records() == initial_export


def test_conflicting_time_shift_is_rejected(installation):
    installation.import_records("events", [make_view_event(time=PAST_TIME)])
    assert "without --shift" in installation.import_records(
        "events", [make_view_event(time=PAST_TIME)], "--shift-to-now", expected_exit_code=1
    )
    installation.import_records("events", [make_view_event(time=PAST_TIME + DAY)], "--shift-to-now")
    later_events = [make_view_event(time=PAST_TIME + 8 * DAY)]
    assert "7.0 days" in installation.import_records(
        "events", later_events, "--shift-to-now", expected_exit_code=1
    )
    assert installation.store.count_records().events == 2


def test_export_import_round_trip_is_lossless(installation, tmp_path):
    optional_fields = {
        "body": "<p>日本\u2028語</p>\n",
        "tags": ["a,b"],
        "attributes": {"author": ["A|B", "C"], "flag": "true", "paywall": False, "rank": 1.5},
        "published_at": PAST_TIME + 0.25,
    }
    installation.import_records(
        "articles",
        [{"id": "a", "title": "Undated"}, {"id": " 1.0", "title": "T", **optional_fields}],
    )
    impression = {"type": "impression", "user_id": 7, "article_ids": ["a", "b"], "ordered": False}
    installation.import_records(
        "events",
        [
            make_view_event(time=PAST_TIME, backfill=True),
            make_view_event(event_id="e", dwell_seconds=0),
            impression,
        ],
    )
    installation.store.articles.set_withdrawn("a", True)
    copy = CliInstallation(tmp_path / "copy")
    for record_type, text in installation.export_records().items():
        copy.import_records(record_type, text)
    assert copy.export_records() == installation.export_records()
    assert list(copy.store.events.scan()) == list(installation.store.events.scan())
    assert (copy.get_article("a").withdrawn, copy.get_article("a").first_event_at) == (
        True,
        PAST_TIME,
    )


@pytest.mark.parametrize("options", [(), ("--shift-to-now",)])
def test_import_drops_events_of_erased_user(installation, options):
    events = [
        make_view_event(time=PAST_TIME),
        make_view_event("b"),
        make_view_event("c", time=time.time() + HOUR),
    ]
    installation.import_records("events", events)
    exported = installation.export_records()["events"]
    erase_user(installation.store, "u")
    for records in (events, exported):
        assert "erased users, left out: 3" in installation.import_records(
            "events", records, *options
        )
    assert installation.store.count_records().events == 0


def test_real_headlines_import_with_column_mapping(installation, real_data):
    path = str(real_data / "stories" / "uci-news-aggregator.csv")
    installation.run_command(
        "import", "articles", path, "--map=source=PUBLISHER", "--map=published_at=TIMESTAMP"
    )
    articles = list(installation.store.articles.scan())
    assert len(articles) == 6366
    assert {time.gmtime(article.published_at).tm_year for article in articles} == {2014}
