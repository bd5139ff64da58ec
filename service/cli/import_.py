"""`newsstand import`."""

import csv
import io
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli.options import load_configured_settings

if TYPE_CHECKING:
    from indexer.ingestion.feeds.importer import FeedImporter
    from newsstand.formats.record_files import RecordFile
    from newsstand.formats.row_conditions import RowCondition

Command = Callable[..., None]

_EVENT_TYPES = ["view", "click", "dislike", "impression", "conversion"]
# A path may contain "=" inside brackets, as in tags[?type=='topic'].name.
_CONDITION_PATTERN = re.compile(r"((?:\[[^]]*\]|[^=[])+?)\s*(!?)==?(.*)", re.DOTALL)


def _decode_argument(text: str) -> str:
    """Return `text` stripped. An ASCII locale passes non-ASCII bytes as surrogate escapes."""
    return text.encode(errors="surrogateescape").decode(errors="replace").strip()


def _parse_column_mapping(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        field, separator, column = map(_decode_argument, pair.partition("="))
        if not separator or field in columns:
            raise click.BadParameter(f"{pair!r}; write FIELD=COLUMN, once for each field")
        columns[field] = column
    return columns


def _parse_conditions(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> list["RowCondition"]:
    from newsstand.formats.row_conditions import RowCondition

    conditions = []
    for text in texts:
        if not (
            match := _CONDITION_PATTERN.fullmatch(" ".join(_decode_argument(text).splitlines()))
        ):
            raise click.BadParameter(f"{text!r}; write COLUMN=VALUE[,VALUE...] or COLUMN!=VALUE")
        (values,) = csv.reader([match[3]], skipinitialspace=True)
        conditions.append(RowCondition(match[1], tuple(values) or ("",), bool(match[2])))
    return conditions


def _parse_renamed_types(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    renamed_types: dict[str, str] = {}
    for pair in pairs:
        names, _separator, event_type = map(_decode_argument, pair.rpartition("="))
        if not names or event_type not in _EVENT_TYPES:
            raise click.BadParameter(
                f"{pair!r}; write NAME=TYPE, where TYPE is one of {', '.join(_EVENT_TYPES)}"
            )
        renamed_types |= {name.strip(): event_type for name in names.split(",")}
    return renamed_types


def _validate_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown; try cp1252, utf-16 or shift_jis") from None
    return name


def _parse_timezone(_: click.Context, __: click.Parameter, name: str | None) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    if name is None:
        return None
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is unknown; use a name like Europe/Oslo") from None


def _make_timezone_option(default: str | None, default_label: str) -> Callable[[Command], Command]:
    return click.option(
        "--timezone",
        "zone",
        default=default,
        callback=_parse_timezone,
        help=f"The time zone of timestamps without an offset [{default_label}].",
    )


_time_format_option = click.option(
    "--time-format", default="", help="A pattern such as '%d/%m/%Y %H:%M', or epoch."
)
_shift_option = click.option(
    "--shift-to-now", is_flag=True, help="Shift all timestamps so that an old log ends now."
)
_dry_run_option = click.option(
    "--dry-run",
    is_flag=True,
    help="Print the first records as they would be stored; store nothing.",
)
_FILE_PARAMETERS = [
    click.argument(
        "files",
        nargs=-1,
        required=True,
        type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    ),
    click.option(
        "--map",
        "columns",
        multiple=True,
        metavar="FIELD=COLUMN",
        callback=_parse_column_mapping,
        help="Read a field from a column of another name, or from a path such as source.name. "
        "Repeat for each field.",
    ),
    click.option(
        "--where",
        "conditions",
        multiple=True,
        metavar="COLUMN=VALUE[,VALUE...]",
        callback=_parse_conditions,
        help="Import only the rows with one of these values, or with != only the others.",
    ),
    _dry_run_option,
    _shift_option,
    _time_format_option,
    _make_timezone_option("UTC", "UTC"),
    click.option("--allow-future", is_flag=True, help="Accept timestamps far in the future."),
    click.option(
        "--allow-untimed",
        is_flag=True,
        help="Accept rows without a time, even if another column holds one.",
    ),
    click.option(
        "--encoding",
        default="utf-8",
        callback=_validate_encoding,
        help="The text encoding [utf-8].",
    ),
    click.option(
        "--skip-rows",
        type=click.IntRange(0),
        default=0,
        help="The number of lines before the header row.",
    ),
    click.option(
        "--header/--no-header",
        "has_header",
        default=True,
        help="Whether a table has a header row [yes]. Without one, the columns are 1, 2, 3...",
    ),
    click.option(
        "--quotes/--no-quotes", default=None, help="Whether quotation marks enclose cells [yes]."
    ),
]


def _add_file_parameters(command: Command) -> Command:
    for parameter in reversed(_FILE_PARAMETERS):
        command = parameter(command)
    return command


@click.group("import")
def import_group() -> None:
    """Import articles and events from files, public datasets, feeds or WordPress.

    Imports are idempotent. Valid rows are stored even if others are rejected; the
    exit status is then 1.
    """


@import_group.command("articles")
@_add_file_parameters
def import_article_files(
    files: tuple[str, ...], shift_to_now: bool, dry_run: bool, **options: Any
) -> None:
    """Import articles from JSON Lines, JSON, CSV, TSV or Parquet; - is standard input."""
    from indexer.ingestion.importers import import_articles
    from service.cli.import_report import run_import

    with (
        _open_record_files(files, options) as record_files,
        run_import("articles", dry_run=dry_run) as (store, report),
    ):
        import_articles(store, record_files, report, shift_to_now=shift_to_now)


@import_group.command("events")
@_add_file_parameters
@click.option(
    "--type",
    "event_type",
    type=click.Choice(_EVENT_TYPES),
    help="The event type of rows without one.",
)
@click.option(
    "--rename-type",
    "renamed_types",
    multiple=True,
    metavar="NAME=TYPE",
    callback=_parse_renamed_types,
    help="Read the file's event type NAME as TYPE, as in purchase=conversion.",
)
@click.option(
    "--decimal",
    "decimal_separator",
    type=click.Choice([".", ","]),
    help="The decimal separator of dwell_seconds, if a value such as 1.234 is ambiguous.",
)
def import_event_files(
    files: tuple[str, ...], shift_to_now: bool, dry_run: bool, **options: Any
) -> None:
    """Import events from JSON Lines, JSON, CSV, TSV or Parquet; - is standard input."""
    from indexer.ingestion.importers import import_events
    from service.cli.import_report import run_import

    with (
        _open_record_files(files, options) as record_files,
        run_import("events", dry_run=dry_run) as (store, report),
    ):
        import_events(store, record_files, report, shift_to_now=shift_to_now)


def _add_dataset_command(name: str, help_text: str) -> None:
    @import_group.command(name, help=help_text)
    @click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
    @_shift_option
    @_dry_run_option
    def import_dataset_directory(directory: Path, shift_to_now: bool, dry_run: bool) -> None:
        from indexer.ingestion.importers import import_dataset
        from newsstand.formats.datasets import DATASET_LOADERS
        from service.cli.import_report import run_import

        with run_import("articles", "events", dry_run=dry_run) as (store, report):
            loader = DATASET_LOADERS[name](directory, report.record_row_error)
            import_dataset(store, loader, report, shift_to_now=shift_to_now)


_add_dataset_command("ebnerd", "EB-NeRD: articles.parquet, train/ and validation/.")
_add_dataset_command("mind", "MIND: train/ and dev/, or one of them.")


def _add_feed_parameters(command: Command) -> Command:
    for parameter in (
        _dry_run_option,
        _shift_option,
        _time_format_option,
        _make_timezone_option(None, "poll.timezone"),
        click.argument("sources", metavar="URL|FILE...", nargs=-1, required=True),
    ):
        command = parameter(command)
    return command


@import_group.command("feed")
@_add_feed_parameters
def import_feeds(sources: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Import articles from RSS, Atom, JSON Feed or a news sitemap."""
    with _open_feed_importer(dry_run, options) as importer:
        for source in sources:
            importer.import_source(source)


@import_group.command("wordpress")
@_add_feed_parameters
@click.option("--post-type", default="post", help="The type to read from an export file [post].")
def import_wordpress(sources: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Import the public posts of a WordPress export file or site, and withdraw unpublished ones."""
    with _open_feed_importer(dry_run, options) as importer:
        for source in sources:
            importer.import_wordpress(source)


@contextmanager
def _open_feed_importer(dry_run: bool, options: dict[str, Any]) -> Iterator["FeedImporter"]:
    from indexer.ingestion.feeds.importer import FeedImporter
    from service.cli.import_report import run_import

    with run_import("articles", dry_run=dry_run) as (store, report):
        yield FeedImporter(store, load_configured_settings().poll, report, **options)


@contextmanager
def _open_record_files(
    file_names: tuple[str, ...], options: dict[str, Any]
) -> Iterator[list["RecordFile"]]:
    """Yield the record files. A pipe is copied to disk, as an import may read it twice."""
    from newsstand.formats.options import FileOptions
    from newsstand.formats.record_files import RecordFile

    with tempfile.TemporaryDirectory() as temporary_directory:
        files = []
        for index, name in enumerate(file_names):
            path = Path(name)
            if name == "-" or not path.is_file():
                path = Path(temporary_directory, str(index))
                with click.open_file(name, "rb") as pipe, path.open("wb") as output_file:
                    shutil.copyfileobj(pipe, output_file)
            label = "standard input" if name == "-" else name
            files.append(RecordFile(path, FileOptions(**options), time.time(), label))
        yield files
