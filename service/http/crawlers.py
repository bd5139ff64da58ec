"""Recognizing crawlers by their `User-Agent` header, from the crawler-user-agents list."""

import re
from functools import lru_cache

from crawleruseragents import CRAWLER_USER_AGENTS_DATA
from more_itertools import chunked

# These entries also match people: native apps, in-app browsers, and tests of an integration.
_IGNORED_TAGS = {"http-library", "browser-automation", "social-preview", "feed-reader"}
_IGNORED_PATTERNS = {"Sogou"}  # It matches Sogou's mobile browser.
_MAX_HEADER_LENGTH = 512

_PATTERNS = [
    entry["pattern"]
    for entry in CRAWLER_USER_AGENTS_DATA
    if not _IGNORED_TAGS.issuperset(entry["tags"]) and entry["pattern"] not in _IGNORED_PATTERNS
]
# As in the library: `re` searches short alternations much faster than one long one.
_EXPRESSIONS = [re.compile("|".join(patterns)) for patterns in chunked(_PATTERNS, 25)]


def is_crawler(user_agent: str) -> bool:
    """Return whether `user_agent` is that of a known crawler."""
    return _matches_any_pattern(user_agent[:_MAX_HEADER_LENGTH])


@lru_cache(maxsize=10_000)
def _matches_any_pattern(user_agent: str) -> bool:
    return any(expression.search(user_agent) for expression in _EXPRESSIONS)
