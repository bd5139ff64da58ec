"""Streaming Parquet reader. Only the requested columns are read from disk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from newsstand.errors import InvalidInputError
from newsstand.formats.columns import ColumnMapping
from newsstand.formats.row_layout import Row
from newsstand.formats.text_files import UnreadableFileError, check_expansion, is_expansion_allowed

_MAX_BATCH_ROWS, _MAX_BATCH_BYTES = 256, 16_000_000
_READER_OPTIONS = {"buffer_size": 2**20, "pre_buffer": False}
_STRING_CAST_PREDICATES = (
    pa.types.is_timestamp,
    pa.types.is_date,
    pa.types.is_decimal,
    pa.types.is_binary,
    pa.types.is_large_binary,
)


def read_parquet_rows(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[dict[str, Any]]:
    """Yield each row as a dict of the `required` columns and those `optional` ones that exist."""
    try:
        with _open_parquet(path) as file:
            column_names = file.schema_arrow.names
            missing = [name for name in required if name not in column_names]
            if missing and file.metadata.num_rows:
                raise UnreadableFileError(
                    f"no column {missing[0]!r}; use the original dataset file"
                )
            for batch in _iter_batches(
                path, file, [name for name in (*required, *optional) if name in column_names]
            ):
                yield from batch.to_pylist()
    except UnreadableFileError as error:
        raise InvalidInputError(f"{path}: {error}") from error


def read_mapped_parquet_rows(
    path: Path, columns: ColumnMapping, *, all_columns: bool = False
) -> Iterator[Row]:
    """Yield the numbered rows. The cells of unused columns are None, unless `all_columns`."""
    with _open_parquet(path) as file:
        layout = columns.get_layout(tuple(file.schema_arrow.names), "parquet")
        columns.require_columns(layout)
        unique_names = [name for name in layout.names if layout.names.count(name) == 1]
        names = unique_names if all_columns else [layout.names[i] for i in layout.used_indices]
        converters = {name: _make_converter(file.schema_arrow.field(name).type) for name in names}
        row_count = 0
        for batch in _iter_batches(path, file, names):
            column_values = (
                converters[name](batch[name]) if name in converters else repeat(None, len(batch))
                for name in layout.names
            )
            yield from zip(count(row_count + 1), repeat(layout), zip(*column_values, strict=True))
            row_count += len(batch)


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, **_READER_OPTIONS)
            row_groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_expansion(
                path.stat().st_size, sum(row_group.total_byte_size for row_group in row_groups)
            )
            yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            message = " ".join(str(error).split())
            raise UnreadableFileError(
                f"invalid Parquet file ({message}); export it again"
            ) from error


def _iter_batches(path: Path, file: Any, names: list[str]) -> Iterator[Any]:
    """Yield record batches of the columns in `names`, sized to bound memory use.

    One dictionary-encoded value can expand into every row, so long values reduce the batch size.
    """
    column_indices = [
        index for index, column in enumerate(file.schema) if _is_selected(column.path, names)
    ]
    for group_index in range(file.num_row_groups):
        row_bytes = sum(
            _estimate_max_row_bytes(path, file, group_index, column_index)
            for column_index in column_indices
        )
        batch_size = min(max(_MAX_BATCH_BYTES // (row_bytes or 1), 1), _MAX_BATCH_ROWS)
        yield from file.iter_batches(batch_size, [group_index], names, use_threads=False)


def _is_selected(column_path: str, names: list[str]) -> bool:
    return any(f"{column_path}.".startswith(f"{name}.") for name in names)


def _estimate_max_row_bytes(path: Path, file: Any, group_index: int, column_index: int) -> int:
    """Return an estimate of the column's maximum decoded bytes per row.

    Covers expansion beyond the size that the file declares. Raises `UnreadableFileError` for a list
    column that exceeds the expansion limit.
    """
    chunk, schema = (
        file.metadata.row_group(group_index).column(column_index),
        file.schema.column(column_index),
    )
    max_length = min_length = max(schema.length, 8)
    if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and chunk.num_values:
        for values in islice(_iter_dictionary_arrays(path, file, group_index, schema.path), 1):
            max_length = max(max_length, pc.max(pc.binary_length(values.dictionary)).as_py())
    file_size = path.stat().st_size
    if schema.max_repetition_level and not is_expansion_allowed(
        file_size, chunk.num_values * max_length
    ):
        # The bound is far too high if only a few values are long, as in GA4's parameters.
        decoded_size = chunk.num_values * min_length
        check_expansion(file_size, decoded_size)
        for values in _iter_dictionary_arrays(path, file, group_index, schema.path):
            lengths = pc.binary_length(values.dictionary).take(values.indices)
            decoded_size += pc.sum(lengths).as_py() or 0
            check_expansion(file_size, decoded_size)
    is_delta_encoded = "DELTA_BYTE_ARRAY" in chunk.encodings
    return int(chunk.total_uncompressed_size if is_delta_encoded else max_length)


def _iter_dictionary_arrays(
    path: Path, file: Any, group_index: int, column_path: str
) -> Iterator[Any]:
    """Yield a string column's values in batches, still dictionary-encoded."""
    with (
        path.open("rb") as stream,
        pq.ParquetFile(
            stream, metadata=file.metadata, read_dictionary=[column_path], **_READER_OPTIONS
        ) as dictionary_file,
    ):
        for batch in dictionary_file.iter_batches(
            _MAX_BATCH_ROWS, [group_index], [column_path], use_threads=False
        ):
            values = batch[0]
            while pa.types.is_nested(values.type):
                values = values.field(0) if pa.types.is_struct(values.type) else values.values
            if not pa.types.is_dictionary(values.type):
                break
            if len(values.dictionary):
                yield values


def _make_converter(arrow_type: Any) -> Callable[[Any], list[Any]]:
    """Return a function that converts a column of `arrow_type` to the values JSON would have."""
    json_type, is_floating = _get_json_type(arrow_type), pa.types.is_floating(arrow_type)
    needs_cast = json_type != arrow_type
    # The option disables the fast conversion, so it is passed only if there is a map.
    maps_as_pydicts = "lossy" if "map<" in str(arrow_type) else None

    def convert_column(column: Any) -> list[Any]:
        if needs_cast:
            with suppress(pa.ArrowInvalid):  # Binary data that is not UTF-8.
                column = column.cast(json_type)
        values: list[Any] = column.to_pylist(maps_as_pydicts=maps_as_pydicts)
        # Data frames write NaN, which is unequal to itself, for a missing value.
        return [value if value == value else None for value in values] if is_floating else values

    return convert_column


def _get_json_type(arrow_type: Any) -> Any:
    """Return `arrow_type` with strings in place of the types that JSON lacks, at any depth."""
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_get_json_type(field.type)) for field in arrow_type])
    if pa.types.is_map(arrow_type):
        return pa.map_(_get_json_type(arrow_type.key_type), _get_json_type(arrow_type.item_type))
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        item_field = arrow_type.value_field
        make_type = pa.list_ if pa.types.is_list(arrow_type) else pa.large_list
        return make_type(item_field.with_type(_get_json_type(item_field.type)))
    is_cast = any(predicate(arrow_type) for predicate in _STRING_CAST_PREDICATES)
    return pa.string() if is_cast else arrow_type
