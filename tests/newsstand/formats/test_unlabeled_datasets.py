from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from indexer.backends.sqlite import open_sqlite_store
from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.importers import import_dataset
from newsstand.evaluation.split import TrainTestSplit
from newsstand.formats.datasets import EbnerdLoader, MindLoader, read_dataset
from newsstand.users.profile import UserProfile

START = datetime(2020, 3, 4, 14, tzinfo=UTC)


def write_mind(directory, test_split, test_candidates):
    for split, day, candidates in ("train", 4, "1-0 2-1"), (test_split, 5, test_candidates):
        (directory / split).mkdir(parents=True)
        news = "".join(f"{id}\tnews\t\t<b>Title</b> {id}\t\t\t[]\t[]\n" for id in "123")
        (directory / split / "news.tsv").write_text(news)
        rows = f"1\tU\t3/{day}/2020 2:00:00 PM\t\t{candidates}\n"
        if split == "train":
            rows += "2\tU\t3/4/2020 3:00:00 PM\t\t1-0\n"
        (directory / split / "behaviors.tsv").write_text(rows)
    return MindLoader(directory)


def write_ebnerd(directory, test_split, test_labels):
    def make_row(id, hours, article_ids, **labels):
        time = START + timedelta(hours=hours)
        row = {"impression_id": id, "user_id": 9, "impression_time": time}
        return row | {"article_ids_inview": article_ids} | labels

    for name, rows in {
        "articles": [{"article_id": id, "title": f"<b>Title</b> {id}"} for id in (1, 2, 3)],
        "train/history": [],
        "train/behaviors": [
            make_row(1, 0, [1, 2], article_ids_clicked=[2]),
            make_row(2, 1, [1], article_ids_clicked=[]),
        ],
        f"{test_split}/behaviors": [make_row(1, 24, [2, 3], **test_labels)],
    }.items():
        path = directory / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), path)
    return EbnerdLoader(directory)


@pytest.mark.parametrize(
    ("write_dataset", "test_split", "labels"),
    [
        (write_mind, "MINDlarge_test", "2 3"),
        (write_mind, "dev", "2-0 3-0"),
        (write_ebnerd, "test", {}),
        (write_ebnerd, "validation", {"article_ids_clicked": None}),
        (write_ebnerd, "validation", {"article_ids_clicked": []}),
    ],
)
def test_unlabeled_lists_are_ranked_but_not_counted(tmp_path, write_dataset, test_split, labels):
    loader = write_dataset(tmp_path / "data", test_split, labels)
    store = open_sqlite_store(tmp_path / "home")
    import_dataset(store, loader, ImportReport())

    impressions = [event for event in store.events.scan() if event.type == "impression"]
    assert [event.backfill for event in impressions] == [False, False, True]
    article = store.articles.get_many(["3"])["3"]
    assert (article.title, article.effective_published_at) == ("Title 3", impressions[-1].time)
    profile = UserProfile()
    profile.apply_event(impressions[-1], history_start=0)
    assert profile == UserProfile()
    split = TrainTestSplit.from_dataset(read_dataset(loader.directory))
    assert [list(impression.served_ids) for impression in split.test_impressions] == [["2", "3"]]
