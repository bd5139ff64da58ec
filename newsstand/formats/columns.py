"""Mapping of a file's columns to record fields."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from msgspec import Struct, structs

from newsstand.errors import InvalidInputError
from newsstand.formats.options import FileOptions
from newsstand.formats.record_paths import RecordPath
from newsstand.formats.row_layout import ATTRIBUTE_PREFIX, RowFormat, RowLayout, normalize_name
from newsstand.formats.text_files import UnreadableFileError

_MAX_REPORTED_COLUMNS = 40
_HINTS_BY_MISSING_FIELD = {
    "type": "--type view, or ",
    "article_id": "--type conversion if the rows have no article, or ",
}


class ColumnMapping:
    """The column or path of each field, from a record schema and the user's options."""

    def __init__(self, schema: type[Struct], options: FileOptions) -> None:
        fields = structs.fields(schema)
        names = [field.name for field in fields]
        for name in options.columns:
            if name not in names and not (
                "attributes" in names and name.startswith(ATTRIBUTE_PREFIX)
            ):
                raise InvalidInputError(
                    f"--map {name}: unknown field; use FIELD=COLUMN, where FIELD is one of "
                    + ", ".join(names).replace("attributes", "attributes, attributes.NAME")
                )
        self.time_field = "time" if "time" in names else "published_at"
        self.conditions = options.conditions
        self.mapped_paths = {
            field: RecordPath(column) for field, column in options.columns.items() if column
        }
        default_fields = set(names) - set(options.columns)
        # A column named story_id that holds the article id would put each article in its own story.
        if normalize_name(options.columns.get("id", "")) == "storyid":
            default_fields.discard("story_id")
        # In JSON:API, `attributes` holds the whole record.
        if any(path.text.startswith(ATTRIBUTE_PREFIX) for path in self.mapped_paths.values()):
            default_fields.discard("attributes")
        self._default_paths = {normalize_name(name): RecordPath(name) for name in default_fields}
        """By normalized name: the fields that are read from a column of their own name."""
        self.required_fields = [
            field.name
            for field in fields
            if field.required and not (field.name == "type" and options.event_type)
        ]
        self._needs_article = "article_id" in names and options.event_type != "conversion"
        self.ignored_columns: dict[str, None] = {}
        self.get_layout = lru_cache(maxsize=1024)(self._build_layout)

    def _build_layout(self, names: tuple[str, ...], format: RowFormat = "json") -> RowLayout:
        # With --map title=_source.title, the column _source is not also the field `source`.
        root_keys = {key for path in self.mapped_paths.values() for key in path.keys - {path.text}}
        paths = {
            path.text: path
            for name in names
            if (path := self._default_paths.get(normalize_name(name)))
            and (name.lower() == path.text or name not in root_keys)
        }
        if "attributes" in self._default_paths:
            paths |= {
                ATTRIBUTE_PREFIX + name.partition(".")[2]: RecordPath(name)
                for name in names
                if name.lower().startswith(ATTRIBUTE_PREFIX)
            }
        paths |= self.mapped_paths
        return RowLayout(names, format, paths, self.conditions, self.mapped_paths)

    def get_missing_fields(self, layout: RowLayout) -> list[str]:
        """Return the required or explicitly mapped fields that have no column in `layout`."""
        expected_fields = [*self.required_fields, *self.mapped_paths]
        # With a type column and none that could be the article id, the rows may be conversions.
        may_be_conversions = "type" in layout.columns and not layout.ignored_names
        if self._needs_article and "article_ids" not in layout.columns and not may_be_conversions:
            expected_fields.append("article_id")
        return [field for field in expected_fields if field not in layout.columns]

    def require_columns(self, layout: RowLayout) -> None:
        """Raise `UnreadableFileError` if a header lacks a column that the import needs."""
        names = format_names(layout.names)
        for field in self.get_missing_fields(layout):
            column = self.mapped_paths[field].text if field in self.mapped_paths else field
            hint = _HINTS_BY_MISSING_FIELD.get(field, "")
            raise UnreadableFileError(
                f"no column {column!r} among {names}; specify it with {hint}--map {field}=COLUMN"
            )
        for condition, column_reader in layout.condition_columns:
            if not column_reader:
                raise UnreadableFileError(
                    f"--where {condition}: no column {condition.column!r} among {names}"
                )

    def record_ignored_columns(self, layout: RowLayout) -> None:
        """Add the columns that `layout` does not read to `ignored_columns`."""
        if (capacity := _MAX_REPORTED_COLUMNS - len(self.ignored_columns)) > 0:
            self.ignored_columns |= dict.fromkeys(layout.ignored_names[:capacity])


def format_names(names: Iterable[str]) -> str:
    """Return the names quoted and comma-separated for a message, truncated in length and count."""
    return ", ".join(repr(name[:60]) for name in islice(names, _MAX_REPORTED_COLUMNS))
