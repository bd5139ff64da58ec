"""Loader for EB-NeRD, the Ekstra Bladet News Recommendation Dataset (Kruse et al., 2024).

Scroll depths and per-article totals would leak future information, and are never read. A click's
dwell time is a separate event, at the time when it becomes known.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from newsstand.data.impressions import SAME_READ_SECONDS
from newsstand.data.plain_text import to_plain_text
from newsstand.data.records import Article, Event
from newsstand.formats.datasets.loader import DatasetLoader, make_impression_events, make_view_event
from newsstand.formats.parquet import read_parquet_rows
from newsstand.timestamps import MILLISECOND

_REQUIRED_ARTICLE_COLUMNS = ("article_id", "title")
_OPTIONAL_ARTICLE_COLUMNS = (
    "subtitle",
    "body",
    "category",
    "category_str",
    "subcategory",
    "topics",
    "url",
    "premium",
    "article_type",
)
_IMPRESSION_COLUMNS = ("impression_id", "user_id", "impression_time", "article_ids_inview")
_LABEL_COLUMN = "article_ids_clicked"
_HISTORY_COLUMNS = ("user_id", "impression_time_fixed", "article_id_fixed")


class EbnerdLoader(DatasetLoader):
    """Reads EB-NeRD's Parquet files."""

    log_filename = "behaviors.parquet"

    def read_articles(self) -> Iterator[Article]:
        """Yield the articles in articles.parquet."""
        path = self.directory / "articles.parquet"
        for row in self._read_complete_rows(
            path, _REQUIRED_ARTICLE_COLUMNS, (*_OPTIONAL_ARTICLE_COLUMNS, "published_time")
        ):
            category = row.get("category_str") or row.get("category")
            tags = [*(row.get("subcategory") or ()), *(row.get("topics") or ())]
            if row.get("premium"):
                tags.append("premium")
            if row.get("article_type") not in (None, "article_default"):
                tags.append(row["article_type"])
            published_time = row.get("published_time")
            summary = to_plain_text(row.get("subtitle") or "")
            yield Article(
                id=str(row["article_id"]),
                title=to_plain_text(row["title"]).strip() or summary.strip() or "(untitled)",
                summary=summary,
                body=row.get("body") or "",
                category="" if category is None else str(category),
                tags=tuple(dict.fromkeys(map(str, tags))),
                url=row.get("url") or "",
                published_at=_to_epoch_seconds(published_time) if published_time else None,
            )

    def read_events(self, split: Path) -> Iterator[Event]:
        """Yield the split's history views, then its impressions with their views and clicks."""
        yield from self._read_history_events(split / "history.parquet")
        label_rows = read_parquet_rows(split / self.log_filename, ["user_id"], [_LABEL_COLUMN])
        has_clicks = any(row.get(_LABEL_COLUMN) for row in label_rows)
        optional = ("article_id", _LABEL_COLUMN, "read_time", "next_read_time")
        for row in self._read_complete_rows(
            split / self.log_filename, _IMPRESSION_COLUMNS, optional
        ):
            user_id, time = str(row["user_id"]), _to_epoch_seconds(row["impression_time"])
            if (current_article_id := row.get("article_id")) is not None:
                yield make_view_event(
                    user_id,
                    round(time - MILLISECOND, 3),
                    str(int(current_article_id)),
                    backfill=False,
                )
            is_labeled = has_clicks and row[_LABEL_COLUMN] is not None
            yield from make_impression_events(
                user_id,
                time,
                f"{split.name}:{row['impression_id']}",
                article_ids=map(str, row["article_ids_inview"]),
                clicked_ids=map(str, row[_LABEL_COLUMN]) if is_labeled else None,
            )
            if dwell_view := self._make_dwell_view(row, user_id, time):
                yield dwell_view

    def read_impression_times(self, split: Path) -> Iterator[float]:
        """Yield the time of each impression in `split`."""
        for row in read_parquet_rows(split / self.log_filename, ["impression_time"]):
            if row["impression_time"]:
                yield _to_epoch_seconds(row["impression_time"])

    def _read_history_events(self, path: Path) -> Iterator[Event]:
        """Yield the views in a history file, which may be absent or empty."""
        if not (path.is_file() and path.stat().st_size):
            return
        for row_number, row in enumerate(read_parquet_rows(path, _HISTORY_COLUMNS), 1):
            user_id, times, article_ids = (row[column] for column in _HISTORY_COLUMNS)
            if user_id is None or len(times or ()) != len(article_ids or ()):
                message = "user_id is empty, or the times and article ids differ in number"
                self.on_row_error(f"{path}, row {row_number}", message)
                continue
            for time, article_id in zip(times or (), article_ids or (), strict=True):
                yield make_view_event(
                    str(user_id), _to_epoch_seconds(time), str(article_id), backfill=True
                )

    def _make_dwell_view(self, row: dict[str, Any], user_id: str, time: float) -> Event | None:
        """Return a view that reports the dwell time of the click in `row`, or None.

        `time` is the impression's. The view is a backfill event, so counters ignore it.
        """
        clicked_ids = set(row.get(_LABEL_COLUMN) or ())
        dwell_seconds = row.get("next_read_time")
        # A row has one `next_read_time`, which is ambiguous if several articles were clicked.
        if len(clicked_ids) != 1 or dwell_seconds is None:
            return None
        # The user opens the article after `read_time` seconds on the page with the list.
        delay_seconds = (row.get("read_time") or 0) + dwell_seconds
        view_time = round(time + delay_seconds + 2 * MILLISECOND, 3)
        # A longer delay would start a second read, and a view after the last impression would be
        # in the future with --shift-to-now. The comparisons also reject NaN.
        if not (
            0 <= dwell_seconds <= delay_seconds < SAME_READ_SECONDS - 1
            and view_time <= self.time_range[1]
        ):
            return None
        return make_view_event(
            user_id,
            view_time,
            str(clicked_ids.pop()),
            backfill=True,
            dwell_seconds=float(dwell_seconds),
        )

    def _read_complete_rows(
        self, path: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
    ) -> Iterator[dict[str, Any]]:
        for row_number, row in enumerate(read_parquet_rows(path, required, optional), 1):
            if null_columns := [column for column in required if row[column] is None]:
                self.on_row_error(f"{path}, row {row_number}", f"{null_columns[0]} is empty")
            else:
                yield row


def _to_epoch_seconds(value: datetime) -> float:
    return round(value.replace(tzinfo=value.tzinfo or UTC).timestamp(), 3)
