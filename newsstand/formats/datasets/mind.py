"""Loader for MIND, the Microsoft News Dataset (Wu et al., 2020): TSV, no header, no quoting."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path

from newsstand.data.plain_text import to_plain_text
from newsstand.data.records import Article, Event
from newsstand.errors import InvalidInputError
from newsstand.formats.datasets.loader import DatasetLoader, make_impression_events, make_view_event
from newsstand.formats.row_errors import RowErrorHandler, ignore_row_error
from newsstand.timestamps import DAY

# Histories have no timestamps. With this gap, their articles expire before the log starts.
_HISTORY_GAP_SECONDS = 3 * DAY


class MindLoader(DatasetLoader):
    """Reads MIND's news.tsv and behaviors.tsv files."""

    log_filename = "behaviors.tsv"

    def read_articles(self) -> Iterator[Article]:
        """Yield the articles of all splits, de-duplicated by id."""
        seen_ids = set()
        for split in self.splits:
            for line_number, cells in _read_rows(path := split / "news.tsv", 8, self.on_row_error):
                id, category, subcategory, title, abstract, url = cells[:6]
                title, abstract = to_plain_text(title), to_plain_text(abstract)
                if not (id and title):
                    self.on_row_error(f"{path}, line {line_number}", "missing id or title")
                elif id not in seen_ids:
                    seen_ids.add(id)
                    tags = (subcategory,) if subcategory else ()
                    yield Article(id, title, abstract, category=category, tags=tags, url=url)

    def read_events(self, split: Path) -> Iterator[Event]:
        """Yield the split's impressions and clicks, and each user's history once."""
        path = split / self.log_filename
        has_clicks = any(
            item.endswith("-1")
            for _, cells in _read_rows(path, 5, ignore_row_error)
            for item in cells[4].split()
        )
        for line_number, (impression_id, user_id, raw_time, history, candidates) in _read_rows(
            path, 5, self.on_row_error
        ):
            try:
                time = _parse_timestamp(raw_time)
            except ValueError:
                self.on_row_error(
                    f"{path}, line {line_number}", f"{raw_time[:40]!r} is not a MIND timestamp"
                )
                continue
            if user_id not in self._seen_user_ids:
                self._seen_user_ids.add(user_id)
                yield from self._make_history_events(user_id, history.split())
            if labeled_items := [item.partition("-") for item in candidates.split()]:
                is_labeled = has_clicks and any(label for _, _, label in labeled_items)
                clicked_ids = [id for id, _, label in labeled_items if label == "1"]
                yield from make_impression_events(
                    user_id,
                    time,
                    f"{split.name}:{impression_id}",
                    article_ids=(id for id, _, _ in labeled_items),
                    clicked_ids=clicked_ids if is_labeled else None,
                )

    def read_impression_times(self, split: Path) -> Iterator[float]:
        """Yield the time of each valid impression in `split`."""
        for _, cells in _read_rows(split / self.log_filename, 5, ignore_row_error):
            with suppress(ValueError):
                yield _parse_timestamp(cells[2])

    @cached_property
    def _seen_user_ids(self) -> set[str]:
        """The users whose history has been yielded. Every row of a user repeats the history."""
        return set()

    def _make_history_events(self, user_id: str, article_ids: list[str]) -> Iterator[Event]:
        start_time = self.time_range[0] - _HISTORY_GAP_SECONDS - len(article_ids)
        for step, article_id in enumerate(article_ids, 1):
            yield make_view_event(user_id, start_time + step, article_id, backfill=True)


def _read_rows(
    path: Path, column_count: int, on_row_error: RowErrorHandler
) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", newline="\n") as lines:
        try:
            for line_number, line in enumerate(lines, 1):
                cells = line.rstrip("\r\n").split("\t")
                if not line.strip():
                    continue
                if len(cells) != column_count:
                    on_row_error(
                        f"{path}, line {line_number}",
                        f"{len(cells)} columns, expected {column_count}",
                    )
                elif line.startswith('"'):
                    on_row_error(
                        f"{path}, line {line_number}", "cells are quoted; MIND has no quoting"
                    )
                else:
                    yield line_number, cells
        except UnicodeDecodeError as error:
            raise InvalidInputError(
                f"{path} is not UTF-8; extract the MIND archive again"
            ) from error


@lru_cache(maxsize=2**19)
def _parse_timestamp(text: str) -> float:
    return datetime.strptime(text, "%m/%d/%Y %I:%M:%S %p").replace(tzinfo=UTC).timestamp()
