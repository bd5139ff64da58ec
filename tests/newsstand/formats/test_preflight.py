import re
from datetime import UTC, datetime

import pytest

from newsstand.errors import InvalidInputError
from newsstand.formats.preflight import check_files
from newsstand.formats.row_conditions import RowCondition
from newsstand.formats.row_errors import raise_row_error
from newsstand.formats.row_parsers import ArticleRow
from tests.support.record_files import NOW


def make_records(name, values):
    return [{"id": index, "title": "T", name: value} for index, value in enumerate(values)]


@pytest.mark.parametrize(
    ("value", "expected_path"),
    [
        ("2019-03-01", "x"),
        ("04/03/2024", "x"),
        ("4 de março de 2024", "x"),
        ("Mon, 04 Mar 2024 21:00:00 IST", "x"),
        ("04/Mar/2024:15:30:00 +0000", "x"),
        (20240304, "x"),
        ("2024030415", "x"),
        ({"published": 45355.65}, "x.published"),
        ({"published": 1_000_000_000}, "x.published"),
        (NOW, "x"),
        (str(NOW * 10**6), "x"),
        ({"first": {"at": "2019-03-01T10:00:00Z"}}, "x.first.at"),
        ([{"key": "sent", "value": {"int_value": NOW}}], "x.sent"),
    ],
)
def test_unmapped_column_of_times_stops_import(make_record_file, value, expected_path):
    records = make_records("x", [None, value])
    with pytest.raises(InvalidInputError, match=f"--map published_at={expected_path},"):
        check_files([make_record_file("a.jsonl", records)], ArticleRow)
    file = make_record_file("a.jsonl", records, columns={"published_at": ""})
    check_files([file], ArticleRow)
    assert len(list(file.read_articles(raise_row_error))) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("empty.csv", "id,title,published_at,x\n1,T,,2019-03-01\n"),
        ("sparse.csv", "id,title,x\n" + "1,T,\n" * 3000 + "2,T,2027-03-01\n"),
        ("a.parquet", make_records("x", [{"at": datetime(2019, 3, 1, tzinfo=UTC)}])),
    ],
    ids=["empty time column", "sparse column", "Parquet"],
)
def test_times_are_found_in_any_file_of_the_import(make_record_file, name, content):
    files = [make_record_file("first.csv", "id,title\n1,T\n"), make_record_file(name, content)]
    with pytest.raises(InvalidInputError, match=f"{name}: published_at is empty"):
        check_files(files, ArticleRow)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("date", ["tomorrow", "soon"]),
        ("timestamp", [3, 2019, 48_211, 7_300_000]),
        ("cmsId", [NOW, NOW + 1]),
        ("legacy", [1_000_000_001, 1_234_567_890]),
        ("order_number", [20240304, 20240305]),
        ("reference", [NOW, 4_512_345_678, 9_100_000_001]),
        ("x", ["10.12.14", "10.1.20.5", "1 2 33", "12:30", "/2024/03/04/rain"]),
        ("x", ["4 March 2024", "Budget 2024 passes", "Top 10 of 2023"]),
    ],
)
def test_ids_counts_and_text_are_not_times(make_record_file, name, values):
    file = make_record_file("a.jsonl", make_records(name, values))
    check_files([file], ArticleRow)
    assert len(list(file.read_articles(raise_row_error))) == len(values)


def test_mapped_times_are_not_reported(make_record_file):
    records = make_records("dates", [{"end": "2027-03-01"}])
    check_files(
        [make_record_file("a.jsonl", records, columns={"expires_at": "dates.end"})], ArticleRow
    )


def test_untimed_row_with_unmapped_time_is_rejected_with_working_options(make_record_file):
    content = f"id,title,Published At,Updated At\n1,T,{NOW},\n2,T,,{NOW - 1}\n3,T,,\n"
    errors = {}
    articles = make_record_file("a.csv", content).read_articles(errors.__setitem__)
    assert [article.id for article in articles] == ["1", "3"]
    (option,) = re.findall(r"--map 'published_at=(.*?)'", errors["a.csv, line 3"])
    for options, expected_time in (
        ({"columns": {"published_at": option}}, NOW - 1),
        ({"allow_untimed": True}, None),
    ):
        articles = make_record_file("a.csv", content, **options).read_articles(raise_row_error)
        assert [article.published_at for article in articles] == [NOW, expected_time, None]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"source": "desk.title"}}, "desk.title matches nothing.*'desk.name'"),
        ({"columns": {"source": "office"}}, "office"),
        ({"columns": {"source": "desk[?name"}}, r"desk\[\?name"),
        ({"columns": {"attributes.desk": "desk.title"}}, "matches nothing"),
        ({"conditions": [RowCondition("desk.name", ("Sport",))]}, "rows have 'desk.name=metro'"),
        ({"conditions": [RowCondition("state", ("draft",), is_negated=True)]}, "column 'state'"),
    ],
)
def test_option_that_matches_nothing_is_an_error(make_record_file, name, options, message):
    file = make_record_file(name, make_records("desk", [{"name": "Metro"}]), **options)
    with pytest.raises(InvalidInputError, match=message):
        check_files([file], ArticleRow)


def test_options_may_match_in_only_one_file(make_record_file):
    options = {"columns": {"source": "desk.name"}, "conditions": [RowCondition("id", ("1",))]}
    files = [
        make_record_file("a.jsonl", make_records("desk", [None]), **options),
        make_record_file("b.jsonl", make_records("desk", [None, {"name": "Metro"}]), **options),
    ]
    check_files(files, ArticleRow)
