"""Job schedules, data retention and feed polling."""

from datetime import tzinfo

from newsstand.settings.section import Count, NonNegative, Positive, SettingsSection
from newsstand.timestamps import DAY, load_zone


class ScheduleSettings(SettingsSection, frozen=True):
    """The `[schedule]` section."""

    retrain_hours: NonNegative = 24
    """Build a new generation when the last attempt is this old; 0 disables it."""
    refit_hours: NonNegative = 4
    """Refit the active generation's blends this often; 0 disables it."""


class RetentionSettings(SettingsSection, frozen=True):
    """The `[retention]` section."""

    event_days: Positive = 90
    """Events are deleted this long after they were received, not counting clock jumps or downtime
    of over a day."""
    served_days: Positive = 7
    """The log of served lists is kept this long."""
    send_days: Positive = 35
    """Newsletter sends are kept this long, and `exclude_sent` covers this period."""
    served_lists: Count = 2_000_000
    """The most served lists, and the most sends, that are kept; the oldest are deleted first."""
    generations: Count = 3
    """Generations kept for rollback, the active one included."""

    @property
    def max_age_seconds(self) -> float:
        """The longest of the retention periods."""
        return max(self.event_days, self.served_days, self.send_days) * DAY


class PollSettings(SettingsSection, frozen=True):
    """The `[poll]` section."""

    feeds: tuple[str, ...] = ()
    """URLs to poll: RSS, Atom, JSON Feed, news sitemaps and WordPress REST APIs."""
    minutes: Positive = 10
    """Time between polls."""
    timeout_seconds: Positive = 20
    """The timeout of a download."""
    max_bytes: Count = 20_000_000
    """A larger feed is rejected."""
    timezone: str = "UTC"
    """The `--timezone` of feeds: it applies to times with no zone or with an ambiguous one."""

    def __post_init__(self) -> None:
        self.get_zone()

    def get_zone(self) -> tzinfo:
        """Return the zone that `timezone` names."""
        return load_zone(self.timezone, "poll.timezone")
