from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from indexer.ingestion.batch_writer import ImportReport, get_current_time
from indexer.ingestion.importers import import_dataset
from newsstand.data.impressions import build_impressions, extract_reads
from newsstand.errors import InvalidInputError
from newsstand.formats.datasets import EbnerdLoader, MindLoader, read_dataset
from newsstand.timestamps import DAY

START_DATETIME = datetime(2020, 3, 4, 14, tzinfo=UTC)
START_TIME = START_DATETIME.timestamp()


@pytest.fixture
def mind_directory(tmp_path):
    for split, day in (("train", 4), ("dev", 5)):
        directory = tmp_path / "mind" / split
        directory.mkdir(parents=True)
        news = (
            f'N{index}\tnews\tlocal\t"Quoted title {index}\t\t\t[]\t[]\n' for index in range(1, 6)
        )
        (directory / "news.tsv").write_text("".join(news))
        (directory / "behaviors.tsv").write_text(
            f"1\tU1\t3/{day}/2020 2:00:00 PM\tN2 N1\tN3-0 N4-1\n"
        )
    return tmp_path / "mind"


def test_mind_history_is_emitted_once_before_first_impression(mind_directory):
    dataset = read_dataset(mind_directory)
    assert [
        (event.type, event.article_ids, event.time, event.backfill) for event in dataset.train
    ] == [
        ("view", ("N2",), START_TIME - 3 * DAY - 1, True),
        ("view", ("N1",), START_TIME - 3 * DAY, True),
        ("impression", ("N3", "N4"), START_TIME, False),
        ("click", ("N4",), START_TIME + 0.001, False),
    ]
    assert [event.request_id for event in dataset.test] == ["dev:1", "dev:1"]
    assert {
        article.id: article.expires_at for article in dataset.articles if article.expires_at
    } == {"N5": START_TIME - 1}


@pytest.mark.parametrize(
    ("row", "message"),
    [("Report" + "\t" * 7, "missing id or title"), ('"N6"' + '\t"x"' * 7, "quoted")],
)
def test_mind_rejects_rows_altered_by_spreadsheet(mind_directory, row, message):
    news = mind_directory / "train" / "news.tsv"
    news.write_text(news.read_text() + "\t" * 7 + "\r\n")
    assert len(read_dataset(mind_directory).articles) == 5
    news.write_text(news.read_text() + row)
    with pytest.raises(InvalidInputError, match=f"line 7.*{message}"):
        read_dataset(mind_directory)


def test_shifted_dataset_ends_now_and_import_is_idempotent(store, mind_directory):
    reports = ImportReport(), ImportReport()
    for report in reports:
        import_dataset(store, MindLoader(mind_directory), report, shift_to_now=True)
    assert [(report.articles.new_count, report.events.new_count) for report in reports] == [
        (5, 6),
        (0, 0),
    ]
    first, last = store.events.get_time_range()
    assert last == pytest.approx(get_current_time(), abs=60)
    assert last - first == pytest.approx(4 * DAY + 1, abs=0.01)
    articles = store.articles.get_many(["N4", "N5"])
    assert (
        articles["N5"].expires_at
        < articles["N4"].effective_published_at
        == pytest.approx(last - DAY, abs=0.01)
    )


def test_ebnerd_uses_the_official_columns(tmp_path):
    def write_parquet(name, **row):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / name)

    details = {"category": 5, "category_str": "sport", "subcategory": [7], "topics": ["Golf"]}
    write_parquet(
        "articles.parquet",
        article_id=1,
        title="T",
        body="B",
        published_time=START_DATETIME,
        **details,
    )
    for split in ("train", "validation"):
        history = {
            "impression_time_fixed": [START_DATETIME.replace(day=1)],
            "article_id_fixed": [3],
        }
        write_parquet(f"{split}/history.parquet", user_id=9, **history)
        impression = {"article_ids_inview": [2, 1], "article_ids_clicked": [1], "article_id": 4}
        write_parquet(
            f"{split}/behaviors.parquet",
            impression_id=8,
            user_id=9,
            impression_time=START_DATETIME,
            **impression,
        )
    dataset = read_dataset(tmp_path)
    (article,) = dataset.articles
    assert (article.body, article.category, article.tags, article.effective_published_at) == (
        "B",
        "sport",
        ("7", "Golf"),
        START_TIME,
    )
    assert [event.article_ids for event in dataset.train] == [("3",), ("4",), ("2", "1"), ("1",)]
    assert [event.type for event in dataset.test] == ["impression", "click"]


def write_ebnerd_dataset(directory, **fields):
    """Write one impression per split, a day apart. `fields` override the training one's columns."""
    row = {
        "impression_id": 8,
        "user_id": 9,
        "article_ids_inview": [2, 1],
        "article_ids_clicked": [1],
    }
    history = {
        "user_id": 9,
        "impression_time_fixed": [START_DATETIME.replace(day=1)],
        "article_id_fixed": [3],
    }
    last_row = row | {"impression_time": START_DATETIME + timedelta(days=1), "next_read_time": 9.0}
    for name, record in {
        "articles": {"article_id": 1, "title": "T"},
        "train/history": history,
        "train/behaviors": row | {"impression_time": START_DATETIME} | fields,
        "validation/history": history,
        "validation/behaviors": last_row,
    }.items():
        path = directory / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist([record]), path)
    return directory


@pytest.mark.parametrize("dwell_seconds", [0.0, 40.0, 1790.0])
def test_ebnerd_dwell_time_is_a_backfill_view_at_the_end_of_the_read(tmp_path, dwell_seconds):
    dataset = read_dataset(
        write_ebnerd_dataset(tmp_path, read_time=7.0, next_read_time=dwell_seconds)
    )
    *earlier_events, view = dataset.train
    assert (view.type, view.backfill, view.dwell_seconds) == ("view", True, dwell_seconds)
    assert view.time > earlier_events[-1].time + 7 + dwell_seconds
    assert all(event.dwell_seconds is None for event in earlier_events)
    assert len(extract_reads(dataset.train)) == len(extract_reads(earlier_events))
    assert build_impressions(dataset.train)[0].clicks == {"1": dwell_seconds}
    # The last impression's read ends after the log does.
    assert [event.type for event in dataset.test] == ["impression", "click"]


@pytest.mark.parametrize(
    "fields",
    [
        {"next_read_time": None},
        {"next_read_time": float("nan")},
        {"next_read_time": -1.0},
        {"next_read_time": 1700.0, "read_time": 200.0},
        {"next_read_time": 40.0, "article_ids_clicked": [1, 2]},
    ],
)
def test_ebnerd_omits_invalid_late_or_ambiguous_dwell_time(tmp_path, fields):
    dataset = read_dataset(write_ebnerd_dataset(tmp_path, **fields))
    assert dataset.train[-1].type == "click"
    assert all(event.dwell_seconds is None for event in dataset.train)


def test_ebnerd_reimport_with_dwell_times_adds_only_the_dwell_view(store, tmp_path):
    new_counts = []
    for index, fields in enumerate([{}, {"next_read_time": 40.0}, {"next_read_time": 40.0}]):
        loader = EbnerdLoader(write_ebnerd_dataset(tmp_path / f"ebnerd{index}", **fields))
        report = ImportReport()
        import_dataset(store, loader, report, shift_to_now=True)
        new_counts.append(report.events.new_count)
    assert new_counts == [5, 1, 0]


@pytest.mark.parametrize(
    ("name", "expected_sizes"),
    [("ebnerd", (15_514, 17_852, 6_872)), ("mind", (51_282, 3_058, 974))],
)
def test_real_datasets_have_expected_record_counts(real_data, name, expected_sizes):
    dataset = read_dataset(real_data / name)
    impression_counts = (
        Counter(event.type for event in events)["impression"]
        for events in (dataset.train, dataset.test)
    )
    assert (len(dataset.articles), *impression_counts) == expected_sizes
    assert all(article.title.strip() for article in dataset.articles)
