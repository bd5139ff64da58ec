"""Article lifetimes, candidate counts, personalization, exploration and de-duplication."""

from msgspec import field

from newsstand.settings.section import Count, Fraction, Positive, SettingsSection
from newsstand.timestamps import DAY, HOUR

MAX_BACKFILL_AGE = 7 * DAY
"""Up to this age, an article with no `expires_at` may backfill a page short of live ones."""


class FeedSettings(SettingsSection, frozen=True):
    """The `[feed]` section."""

    lifetime_hours: Positive | None = None
    """How long an article with no `expires_at` is live: 48, or 24 for a paper-preset model."""
    category_lifetime_hours: dict[str, Positive] = field(default_factory=dict)
    """Lifetimes for particular categories."""
    matched: Count = 30
    """The number of candidates retrieved by inner product."""
    trending: Count = 40
    """The number of candidates retrieved by recent popularity."""
    newest: Count = 20
    """The number of candidates retrieved by recency."""
    personalization: Fraction = 0.5
    """From 0, no positions reserved for a user's interests, to 1, positions for weak ones too."""
    exploration: Fraction = 0.03
    """The fraction of positions given to new articles with few impressions."""
    duplicate_threshold: Positive | None = None
    """Selects the cosine rule of the paper, in place of stories; 1 disables de-duplication."""

    @property
    def max_servable_age(self) -> float:
        """The maximum age in seconds at which an article with no `expires_at` can be in a feed."""
        return max(MAX_BACKFILL_AGE, *map(self.get_lifetime, ("", *self.category_lifetime_hours)))

    def get_lifetime(self, category: str = "") -> float:
        """Return the lifetime of an article in `category`, in seconds."""
        return self.category_lifetime_hours.get(category, self.lifetime_hours or 48) * HOUR
