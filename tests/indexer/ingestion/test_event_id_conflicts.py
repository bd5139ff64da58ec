from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.importers import import_events
from indexer.repositories.identities import merge_user
from newsstand.data.records import Article
from tests.support.record_files import write_record_file

HEADER = "event_id,type,user_id,article_id,time\n"


def import_log(store, path, rows):
    report = ImportReport()
    import_events(store, [write_record_file(path, HEADER + "\n".join(rows))], report)
    return report


def test_different_events_with_one_id_are_all_stored_once(store, tmp_path):
    monday = ["1,view,ann,a,2024-03-04", "1,view,bob,a,2024-03-04", "1,view,bob,a,2024-03-04"]
    tuesday = ["1,view,ann,b,2024-03-05", "1,click,ann,a,"]
    reports = [import_log(store, tmp_path / "e.csv", rows) for rows in [monday, tuesday] * 2]
    assert [report.events.new_count for report in reports] == [2, 2, 0, 0]
    assert [report.reassigned_count for report in reports] == [1, 2, 0, 0]
    assert store.events.count() == 4


def test_repeated_event_is_no_conflict(store, tmp_path):
    import_log(store, tmp_path / "e.csv", ["1,view,guest,https://example.org/a,2024-03-04"])
    store.articles.put_many([Article("https://example.org/?p=7", "T", url="https://example.org/a")])
    merge_user(store, "guest", "ann")
    repeat = "1,view,guest,https://example.org/a?utm_source=mail,2024-03-05"
    assert import_log(store, tmp_path / "e.csv", [repeat]).events.existing_count == 1
