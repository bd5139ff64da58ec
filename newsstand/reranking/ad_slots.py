"""The positions of ad slots in a paginated feed. `offset` counts the articles on earlier pages."""

from functools import lru_cache
from itertools import count, islice

from newsstand.settings.ads import AdSettings


@lru_cache(maxsize=1024)
def get_article_positions(ads: AdSettings, offset: int, article_count: int) -> tuple[int, ...]:
    """Return the feed positions of a page's articles, from 0, counting ad slots."""
    positions = (position for position in count() if not ads.has_slot_at(position + 1))
    return tuple(islice(positions, offset, offset + article_count))


@lru_cache(maxsize=1024)
def get_ad_slots(ads: AdSettings, offset: int, article_count: int) -> list[tuple[int, int]]:
    """Return each slot's index in the page, from 0, and its position in the feed, from 1.

    A slot is on the same page as the article after it, so no page ends with one.
    """
    start = get_article_positions(ads, offset - 1, 1)[0] + 1 if offset else 0
    end = max(get_article_positions(ads, offset, article_count), default=0)
    return [(index - start, index + 1) for index in range(start, end) if ads.has_slot_at(index + 1)]
