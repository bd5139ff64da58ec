"""Matching of editors' queries, regardless of case, accents, quotation marks and URL spelling."""

import re
import unicodedata
from typing import NamedTuple

from newsstand.data.records import Article
from newsstand.data.urls import get_url_key

_MAX_QUERY_WORDS = 20
_MAX_KEY_LENGTH = 4000  # A search engine's term has at most 32,766 bytes.

_QUOTATION_MARKS = "'\"`\u00b4\u02bb\u02bc\u2018\u2019\u201a\u201b\u201c\u201d\u201e«»\u2039\u203a"
_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_PUNCTUATION_TABLE = str.maketrans(_DASHES, " " * len(_DASHES), _QUOTATION_MARKS)
# These letters have no Unicode decomposition.
_LETTER_TABLE = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th"} | dict(zip("øđðħłŧŋ\u0131", "oddhltni", strict=True))
)
_URL_FRAGMENT_PATTERN = re.compile(r"\S*/\S+")


def fold_text(text: str) -> str:
    """Return `text` case-folded, without accents or quotation marks, and with spaces for dashes."""
    text = text.translate(_PUNCTUATION_TABLE)
    if text.isascii():
        return text.lower()
    base_text = "".join(
        character
        for character in unicodedata.normalize("NFKD", text).casefold()
        if not unicodedata.combining(character) and unicodedata.category(character) != "Cf"
    )
    # NFC recomposes Hangul syllables.
    return unicodedata.normalize("NFC", base_text).translate(_LETTER_TABLE | _PUNCTUATION_TABLE)


class SearchKeys(NamedTuple):
    """The strings that a store indexes for `ArticleQuery`. A change requires reindexing."""

    title: str
    url: str

    @classmethod
    def from_article(cls, article: Article) -> "SearchKeys":
        """Return the keys of `article`. Without a `url`, its id may be one."""
        url_key = get_url_key(article.url or article.id) or article.url
        return cls(fold_text(article.title)[:_MAX_KEY_LENGTH], url_key.lower()[:_MAX_KEY_LENGTH])


class ArticleQuery(NamedTuple):
    """Matches an article by its id, by all of `words` in its title, or by its URL."""

    id: str
    words: list[str]
    url: str
    """Empty unless the query is a URL or a path."""
    is_url_partial: bool

    @classmethod
    def parse(cls, text: str) -> "ArticleQuery":
        """Return the query that an editor typed as `text`."""
        url = full_url = get_url_key(text)
        if not url and _URL_FRAGMENT_PATTERN.fullmatch(text):
            url = get_url_key(f"https://{text}") or get_url_key(f"https://_{text}")[1:]
        return cls(text, fold_text(text).split()[:_MAX_QUERY_WORDS], url.lower(), not full_url)

    def matches(self, article: Article) -> bool:
        """Return whether `article` matches."""
        title, url = SearchKeys.from_article(article)
        has_url = self.url and (self.url in url if self.is_url_partial else self.url == url)
        return bool(has_url) or article.id == self.id or all(word in title for word in self.words)
