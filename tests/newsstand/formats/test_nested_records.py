from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from newsstand.data.records import Article
from newsstand.errors import InvalidInputError
from newsstand.formats.options import FileOptions
from newsstand.formats.record_files import RecordFile
from newsstand.formats.row_conditions import RowCondition
from newsstand.formats.row_errors import raise_row_error
from tests.support.record_files import NOW

STORY = {
    "id": "a",
    "title": "T",
    "desk": {"name": "Metro", "wp:term": [[{"name": "x"}], [{"name": "y"}]], "og.type": "live"},
    "desk.code": "literal",
    "topics": [{"id": 3, "name": "Rain", "kind": "tag"}, {"id": 4, "name": "Bus", "kind": "beat"}],
    "blocks": [{"text": "One."}, {"text": None}, {"text": "Two."}],
    "params": [
        {"key": "section", "value": {"string_value": "Sport", "int_value": None}},
        {"key": "rank", "value": {"string_value": None, "int_value": 7}},
    ],
    "context": '{"data": [{"page": "Culture"}]}',
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    ("field", "path", "expected"),
    [
        ("category", "desk.name", "Metro"),
        ("category", "desk.code", "literal"),
        ("category", 'desk."og.type"', "live"),
        ("category", "topics.name", "Rain"),
        ("category", "topics.1.name", "Bus"),
        ("category", "topics[-1].name", "Bus"),
        ("category", "topics[?kind=='beat'].name", "Bus"),
        ("category", "params.section", "Sport"),
        ("category", "params.rank", "7"),
        ("category", "params.absent || desk.name", "Metro"),
        ("category", "context.data.page", "Culture"),
        ("category", "topics.2.name", ""),
        ("tags", "topics.name", ("Rain", "Bus")),
        ("tags", "topics[*].name", ("Rain", "Bus")),
        ("tags", "desk.wp:term.name", ("x", "y")),
        ("body", "blocks.text", "One.\n\nTwo."),
    ],
)
def test_path_selects_nested_value(make_record_file, name, field, path, expected):
    file = make_record_file(name, [STORY], columns={field: path})
    (article,) = file.read_articles(raise_row_error)
    assert getattr(article, field) == expected


def test_attribute_that_is_an_object_is_named_in_the_advice(make_record_file):
    columns = {"attributes.desk": "desk.name", "attributes.team": "desk"}
    file = make_record_file("a.jsonl", [STORY], columns=columns)
    with pytest.raises(InvalidInputError, match=r"--map attributes\.team=COLUMN\.KEY"):
        list(file.read_articles(raise_row_error))


def test_parquet_maps_and_nested_timestamps_are_read(tmp_path):
    dates_type = pa.list_(pa.struct([("first", pa.timestamp("ns", "UTC"))]))
    table = {
        "id": ["a"],
        "title": ["T"],
        "dates": pa.array([[{"first": datetime.fromtimestamp(NOW, UTC)}]], dates_type),
        "attributes": pa.array([[("language", "da")]], pa.map_(pa.string(), pa.string())),
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    file = RecordFile(tmp_path / "a.parquet", FileOptions({"published_at": "dates.first"}), NOW)
    (article,) = file.read_articles(raise_row_error)
    assert (article.published_at, article.attributes) == (NOW, {"language": "da"})


def test_object_in_scalar_field_suggests_a_path(make_record_file):
    file = make_record_file("a.jsonl", [{"id": "a", "title": {"rendered": "T"}}])
    with pytest.raises(InvalidInputError, match=r"--map title=COLUMN\.KEY"):
        list(file.read_articles(raise_row_error))


def test_root_of_a_path_is_not_matched_to_a_similar_field(make_record_file):
    response = {"hits": {"hits": [{"_id": "a", "_source": {"title": "T"}}]}}
    file = make_record_file("a.jsonl", [response], columns={"title": "_source.title"})
    assert list(file.read_articles(raise_row_error)) == [Article("a", "T")]


def test_path_with_several_ids_is_rejected(make_record_file):
    file = make_record_file("a.jsonl", [STORY], columns={"id": "topics.id"})
    with pytest.raises(InvalidInputError, match=r"id: .* got `array`"):
        list(file.read_articles(raise_row_error))


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        (
            "a.jsonl",
            [{"id": 1, "title": "T", "attributes": {"paid": True}, "by": [{"id": 7}, {"id": 8}]}],
            {"attributes.author": "by.id"},
        ),
        ("a.csv", "id,title,Attributes.paid,by\n1,T,TRUE,7|8", {"attributes.author": "by"}),
        ("a.tsv", 'id\ttitle\tattributes\n1\tT\t{"paid": true, "author": ["7", "8"]}', {}),
        (
            "json-api.jsonl",
            [{"id": 1, "attributes": {"title": "T", "meta": {"paid": True}, "by": ["7", "8"]}}],
            {
                "title": "attributes.title",
                "attributes.paid": "attributes.meta.paid",
                "attributes.author": "attributes.by",
            },
        ),
    ],
)
def test_attributes_come_from_object_and_columns(make_record_file, name, content, columns):
    (article,) = make_record_file(name, content, columns=columns).read_articles(raise_row_error)
    assert article.attributes == {"paid": True, "author": ("7", "8")}


@pytest.mark.parametrize(
    ("conditions", "expected_ids"),
    [
        ([RowCondition("Status", ("live", "SENT"))], "ac"),
        ([RowCondition("status", ("draft",), is_negated=True)], "acd"),
        ([RowCondition("status", ("",))], "d"),
        ([RowCondition("flags.public", ("true",)), RowCondition("desks", ("2",))], "b"),
        ([RowCondition("category", ("1",))], "ab"),
    ],
)
def test_conditions_keep_matching_rows_and_count_others(make_record_file, conditions, expected_ids):
    records = [
        {"id": "a", "title": "T", "status": "live", "flags": {"public": True}, "desks": [1]},
        {"id": "b", "title": "T", "status": "draft", "flags": {"public": True}, "desks": [1, 2]},
        {"id": "c", "title": "T", "status": "sent", "flags": {"public": False}, "desks": [2]},
        {"id": "d", "title": "T"},
    ]
    file = make_record_file(
        "a.jsonl", records, conditions=conditions, columns={"category": "desks.0"}
    )
    assert "".join(article.id for article in file.read_articles(raise_row_error)) == expected_ids
    assert file.filtered_count == 4 - len(expected_ids)
