"""Record files for the tests of `newsstand.formats`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from newsstand.formats.options import FileOptions
from newsstand.formats.record_files import RecordFile

NOW = 1_800_000_000


def write_record_file(path, content, **options):
    """Write bytes, text, or a list of records in the format of the suffix of `path`."""
    if isinstance(content, list) and path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(content), path)
    elif isinstance(content, list):
        path.write_text("\n".join(map(json.dumps, content)))
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return RecordFile(path, FileOptions(**options), NOW, path.name)
