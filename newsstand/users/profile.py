"""The model-independent part of a user's state: reads, sessions and affinities."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from newsstand.data.impressions import SESSION_GAP_SECONDS, is_new_read
from newsstand.data.records import Article, Event, hash_article_id
from newsstand.data.selectors import get_attribute_values
from newsstand.timestamps import DAY
from newsstand.users.impression_history import ImpressionHistory, add_impression

_MAX_RECENT_READS = 10
_MAX_RECENT_DISLIKES = 20
_MAX_INTEREST_READS = 50
_MAX_LABELS = 200
_DISLIKE_WEIGHT = -3


class UserProfile(Struct, array_like=True, gc=False):
    """Articles are identified by `hash_article_id`. Stored as an array: never reorder fields."""

    read_times: dict[int, float] = field(default_factory=dict)
    """When each article was last read or disliked. None of them is recommended again."""
    recent_reads: list[int] = field(default_factory=list)
    """The most recent reads, oldest first."""
    recent_dislikes: list[int] = field(default_factory=list)
    impression_history: ImpressionHistory = b""
    read_count: int = 0
    last_read_day: int = 0
    day_read_count: int = 0
    last_active_at: float = 0.0
    category_affinities: dict[str, int] = field(default_factory=dict)
    tag_affinities: dict[str, int] = field(default_factory=dict)
    source_affinities: dict[str, int] = field(default_factory=dict)
    last_read_at: float = 0.0
    session_read_count: int = 0
    previous_session_end: float = 0.0
    """The time of the last read of the previous session."""
    dwell_seconds: dict[int, float] = field(default_factory=dict)
    """The longest reported dwell of each of the latest articles that have one, oldest first."""
    attribute_affinities: dict[str, dict[str, int]] = field(default_factory=dict)
    """By name and value, for the attributes that the generation selected."""

    def get_session_at(self, now: float) -> tuple[int, float]:
        """Return the current session's read count and the previous session's end time."""
        if now - self.last_read_at > SESSION_GAP_SECONDS:
            return 0, self.last_read_at
        return self.session_read_count, self.previous_session_end

    def apply_event(self, event: Event, history_start: float) -> bool:
        """Update the fields that need no article. Return whether `event` starts a counted read.

        A read before `history_start` updates only `read_times` and `last_active_at`.
        """
        # The clicks of a backfill impression are unknown, so its articles were not passed over.
        if event.type == "conversion" or (event.backfill and event.type == "impression"):
            return False
        self.last_active_at = max(self.last_active_at, event.time)
        if event.type == "impression":
            self.impression_history = add_impression(
                self.impression_history, event.article_ids, event.time
            )
            return False

        key = hash_article_id(event.article_ids[0])
        last_read_time = self.read_times.get(key)
        self.read_times[key] = max(last_read_time or 0, event.time)
        if event.type == "dislike":
            _move_to_end(self.recent_dislikes, key, _MAX_RECENT_DISLIKES)
            self.recent_reads = [other for other in self.recent_reads if other != key]
            return False
        if event.dwell_seconds is not None:
            self.dwell_seconds[key] = max(self.dwell_seconds.pop(key, 0), event.dwell_seconds)
            trim_oldest(self.dwell_seconds)
        if event.time < history_start or not is_new_read(event.time, last_read_time):
            return False
        _move_to_end(self.recent_reads, key, _MAX_RECENT_READS)
        self.read_count += 1
        day = int(event.time // DAY)
        self.day_read_count = self.day_read_count + 1 if day == self.last_read_day else 1
        self.last_read_day = day
        prior_read_count, self.previous_session_end = self.get_session_at(event.time)
        self.session_read_count, self.last_read_at = (
            prior_read_count + 1,
            max(self.last_read_at, event.time),
        )
        return True

    def update_affinities(
        self, article: Article, attribute_names: Iterable[str], *, liked: bool
    ) -> None:
        """Add a read or disliked article's labels to the affinities."""
        weight = 1 if liked else _DISLIKE_WEIGHT
        _add_affinity(self.category_affinities, [article.category], weight)
        _add_affinity(self.source_affinities, [article.source], weight)
        _add_affinity(self.tag_affinities, article.tags, weight)
        for name in attribute_names:
            if values := get_attribute_values(article, name):
                _add_affinity(self.attribute_affinities.setdefault(name, {}), values, weight)


def trim_oldest(values_by_read: dict[int, Any]) -> None:
    """Remove the first entries of `values_by_read`, until it covers only the interest history."""
    while len(values_by_read) > _MAX_INTEREST_READS:
        del values_by_read[next(iter(values_by_read))]


def _move_to_end(keys: list[int], key: int, limit: int) -> None:
    if key in keys:
        keys.remove(key)
    keys.append(key)
    del keys[:-limit]


def _add_affinity(affinities: dict[str, int], labels: Iterable[str], weight: int) -> None:
    for label in filter(None, labels):
        affinities[label] = affinities.get(label, 0) + weight
    if len(affinities) > _MAX_LABELS:
        for label in sorted(affinities, key=lambda label: abs(affinities[label]))[
            : -_MAX_LABELS // 2
        ]:
            del affinities[label]
