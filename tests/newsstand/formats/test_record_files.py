import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from newsstand.data.records import Article
from newsstand.errors import InvalidInputError
from newsstand.formats.options import FileOptions
from newsstand.formats.record_files import RecordFile
from newsstand.formats.row_errors import raise_row_error
from newsstand.formats.value_parsers import split_list
from tests.support.record_files import NOW

TIMESTAMP = 1_709_544_600  # 2024-03-04T09:30:00Z
CANONICAL_CSV = "id,title,published_at\n007,Færgen sejler,2024-03-04T09:30:00Z\n12,Rain,\n"
RECORDS = [
    {"id": "007", "title": "Færgen sejler", "published_at": TIMESTAMP},
    {"id": 12, "title": "Rain"},
]
ARTICLES = [Article("007", "Færgen sejler", published_at=TIMESTAMP), Article("12", "Rain")]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))

FILE_VARIANTS = {
    "clean.csv": CANONICAL_CSV,
    "semicolons.csv": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "tabs.txt": CANONICAL_CSV.replace(",", "\t"),
    "windows.csv": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "header.csv": CANONICAL_CSV.replace("id,title,published_at", ' ID , "Title",Published At'),
    "gaps.csv": "\n" + CANONICAL_CSV.replace("\n", "\n,,\n\n"),
    "frame.csv": CANONICAL_CSV.replace("12,Rain,", "12.0,Rain,NaN"),
    "joined.csv": CANONICAL_CSV.replace("12,", "id,title,published_at\n12,"),
    "unicode.txt": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "big-endian.jsonl.gz": gzip.compress(("\ufeff" + JSON_LINES).encode("utf-16-be")),
    "packed.csv.gz": gzip.compress(CANONICAL_CSV.encode()),
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 2, "articles": RECORDS}, indent=2),
    "nested.json": json.dumps({"status": "ok", "title": "Page", "response": {"docs": RECORDS}}),
    "pages.json": "".join(json.dumps({"items": [record], "n": 1}, indent=1) for record in RECORDS),
    "pages.jsonl": "\n".join(json.dumps({"n": 1, "posts": [record]}) for record in RECORDS),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_format_variants_parse_to_same_articles(make_record_file, name):
    assert (
        list(make_record_file(name, FILE_VARIANTS[name]).read_articles(raise_row_error)) == ARTICLES
    )


def test_parquet_column_types_are_preserved(tmp_path):
    times = pa.array(
        [datetime.fromtimestamp(TIMESTAMP, UTC), None], pa.timestamp("ns", "Europe/Oslo")
    )
    table = {"id": ["007", "12"], "title": ["Færgen sejler", "Rain"], "published_at": times}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert (
        list(RecordFile(tmp_path / "a.parquet", FileOptions(), NOW).read_articles(raise_row_error))
        == ARTICLES
    )


@pytest.mark.parametrize(
    "cell", ["a b", "a,b", "a; b", "a|b", '["a","b"]', "['a', 'b']", "['a' 'b']", "[a b]", "{a,b}"]
)
def test_split_list_accepts_each_list_syntax(cell):
    assert split_list(cell, split_on_whitespace=True) == ["a", "b"]


def test_split_list_preserves_separators_inside_items():
    assert split_list("new york, rain", split_on_whitespace=False) == ["new york", "rain"]
    links = ["http://example.org/a,0,1.story", "http://example.org/b"]
    assert split_list(",".join(links), split_on_whitespace=True) == links


@pytest.mark.parametrize(
    ("content", "hint", "options"),
    [
        (CANONICAL_CSV.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CANONICAL_CSV.encode("utf-16-le"), "--encoding utf-16-le", {"encoding": "utf-16-le"}),
        ("Weekly report\n\n" + CANONICAL_CSV, "--skip-rows 2", {"skip_rows": 2}),
        (CANONICAL_CSV.replace("title", "Head"), "--map title=", {"columns": {"title": "head"}}),
        (
            CANONICAL_CSV.replace("2024-03-04T09:30:00Z", "04/03/2024 09:30"),
            "--time-format '%d/%m/%Y %H:%M'",
            {"time_format": "%d/%m/%Y %H:%M"},
        ),
        (
            CANONICAL_CSV.replace("2024-03-04T09:30:00Z", "202403040930"),
            "--time-format %Y%m%d%H%M",
            {"time_format": "%Y%m%d%H%M"},
        ),
    ],
)
def test_ambiguous_file_error_suggests_working_option(make_record_file, content, hint, options):
    with pytest.raises(InvalidInputError, match=hint):
        list(make_record_file("a.csv", content).read_articles(raise_row_error))
    assert (
        list(make_record_file("a.csv", content, **options).read_articles(raise_row_error))
        == ARTICLES
    )


def test_row_errors_report_line_numbers_and_keep_valid_rows(make_record_file):
    file = make_record_file(
        "a.csv", 'id,title,x\n1,"Two\nlines",\n2,,\n3,a,b,c\n1.2E+15,T,\n5,"a" b,\n6,Good,\n'
    )
    errors = {}
    assert [article.id for article in file.read_articles(errors.__setitem__)] == ["1", "6"]
    expected = {4: "title", 5: "4 cells", 6: "spreadsheet", 7: "--no-quotes"}
    assert list(errors) == [f"a.csv, line {line}" for line in expected]
    assert all(keyword in errors[f"a.csv, line {line}"] for line, keyword in expected.items())
    assert file.warnings == ["a.csv: ignored the columns 'x'"]


@pytest.mark.parametrize(
    "content",
    [
        'id\ttitle\n1\t"Never again, says mayor\n2\tRain\n3\tA pike of 40"\n',
        'id,title,category\n1,"Never again,News\n\n2,Rain,\n3,A pike of 40",Sport\n',
        'id;title;category\n1;"Never again;News\n2;Rain;News\n3;Pike;Over 40"\n',
    ],
)
def test_stray_quotes_do_not_hide_rows(make_record_file, content):
    with pytest.raises(InvalidInputError, match=r"line 2: a quotation mark .* --no-quotes"):
        list(make_record_file("a.csv", content).read_articles(raise_row_error))
    articles = make_record_file("a.csv", content, quotes=False).read_articles(raise_row_error)
    assert [article.id for article in articles] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("title", "options"), [("Rain\nthen sun, then snow", {}), ("Score\n2,1", {"quotes": True})]
)
def test_quoted_cell_may_span_lines(make_record_file, title, options):
    file = make_record_file("a.csv", f'id,title\n1,"{title}"\n', **options)
    assert list(file.read_articles(raise_row_error)) == [Article("1", title)]


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1.234", "7,5", "8", "1,234", "1.200,5"], "", [None, 7.5, 8, 1.234, 1200.5]),
        (["1,234", "7.5", "1.234", "1,200.5", "1 200"], "", [None, 7.5, 1.234, 1200.5, 1200]),
        (["1.234", "7,5"], ",", [1234, 7.5]),
        (["1,234", "0.125"], ".", [1234, 0.125]),
    ],
)
def test_dwell_seconds_follow_decimal_separator_of_file(
    make_record_file, cells, separator, expected
):
    rows = "".join(f"{index};a;{cell}\n" for index, cell in enumerate(cells))
    content = "user_id;article_id;dwell_seconds\n" + rows
    file = make_record_file("e.csv", content, event_type="view", decimal_separator=separator)
    errors = {}
    seconds = {event.user_id: event.dwell_seconds for event in file.read_events(errors.__setitem__)}
    assert [seconds.get(str(index)) for index in range(len(cells))] == expected
    assert separator or "is ambiguous; use --decimal" in errors["e.csv, line 2"]


def test_table_without_header_has_numbered_columns(make_record_file):
    columns = {"id": "1", "title": "2", "published_at": "3"}
    content = "\n" + CANONICAL_CSV.partition("\n")[2] + "13\n"
    errors = {}
    file = make_record_file("a.csv", content, has_header=False, columns=columns)
    assert list(file.read_articles(errors.__setitem__)) == ARTICLES
    assert list(errors) == ["a.csv, line 4"]


def test_envelope_may_exceed_row_length_limit(make_record_file):
    records = [{"id": index, "title": "T", "body": "x" * 90_000} for index in range(100)]
    page = json.dumps({"type": "results", "content_elements": records, "count": 100})
    assert len(list(make_record_file("a.json", page * 2).read_articles(raise_row_error))) == 200


def test_json_document_may_exceed_row_length_limit(make_record_file):
    records = [{"id": index, "title": "T", "body": "x" * 90_000} for index in range(150)]
    file = make_record_file("a.json", json.dumps([*records, {"id": "last"}], indent=0))
    errors = {}
    assert len(list(file.read_articles(errors.__setitem__))) == 150
    assert list(errors) == [f"a.json, line {2 + 150 * 5}"]


@pytest.mark.parametrize(
    ("name", "make_content", "message"),
    [
        ("a.jsonl", lambda: '{"title":"' + "x" * 5_000_000, "over the limit"),
        ("a.json", lambda: '[{"title":"' + "x" * 9_000_000, "over the limit"),
        ("a.csv", lambda: "id,title\n" + '"\n",' * 1_100_000, "over the limit"),
        ("a.json", lambda: "[" * 100_000, "Nested too deeply"),
        ("a.json", lambda: json.dumps(RECORDS)[:-1], "truncated"),
        ("a.jsonl.gz", lambda: gzip.compress((b" " * 9999 + b"\n") * 3000), "200 times"),
        ("a.csv.gz", lambda: gzip.compress(CANONICAL_CSV.encode())[:-9], "corrupt"),
        ("a.parquet", lambda: "PAR1 and no more", "invalid Parquet"),
        ("a.xlsx", lambda: b"PK\x03\x04\x14\x00\xe0", "save the sheet as CSV UTF-8"),
        ("a.xml", lambda: '<?xml version="1.0"?><rss/>', "import feed"),
    ],
)
def test_oversized_and_corrupt_files_are_rejected(make_record_file, name, make_content, message):
    with pytest.raises(InvalidInputError, match=message):
        list(make_record_file(name, make_content()).read_articles(raise_row_error))


def make_repeated_array(text, count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), [text])


def test_long_dictionary_encoded_value_uses_bounded_memory(tmp_path):
    table = pa.table({"id": list(range(150)), "title": make_repeated_array("x" * 3_000_000, 150)})
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd", store_schema=False)
    allocated_bytes, baseline_bytes = [], pa.total_allocated_bytes()
    file = RecordFile(tmp_path / "a.parquet", FileOptions(), NOW)
    assert not list(
        file.read_articles(
            lambda *_: allocated_bytes.append(pa.total_allocated_bytes() - baseline_bytes)
        )
    )
    assert len(allocated_bytes) == 150
    assert max(allocated_bytes) < 60_000_000


def test_parquet_list_over_expansion_limit_is_rejected(tmp_path):
    tags = pa.ListArray.from_arrays([0, 100_000], make_repeated_array("x" * 1000, 100_000))
    table = pa.table({"id": ["a"], "title": ["T"], "tags": tags})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(InvalidInputError, match="200 times"):
        list(RecordFile(tmp_path / "a.parquet", FileOptions(), NOW).read_articles(raise_row_error))


def test_parquet_list_with_one_long_value_is_within_expansion_limit(tmp_path):
    table = pa.table({"id": range(5000), "title": ["T"] * 5000})
    tags = pa.array([[{"name": "x" * 9000}], *[[{"name": "rain"}]] * 4999])
    pq.write_table(table.append_column("topics", tags), tmp_path / "a.parquet")
    file = RecordFile(tmp_path / "a.parquet", FileOptions({"body": "topics.name"}), NOW)
    assert len(list(file.read_articles(raise_row_error))) == 5000


def test_conversions_need_no_article_column(make_record_file):
    file = make_record_file("sales.csv", "type,user_id\nconversion,ann\n")
    assert [event.article_ids for event in file.read_events(raise_row_error)] == [()]
    with pytest.raises(InvalidInputError, match="--map article_id=COLUMN"):
        list(
            make_record_file("a.csv", "type,user_id,page\nview,ann,7\n").read_events(
                raise_row_error
            )
        )
