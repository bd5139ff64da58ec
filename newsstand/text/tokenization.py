"""Plain-text extraction and tokenization of articles."""

import sys
import unicodedata
from typing import NamedTuple

from icu4py.breakers import WordBreaker

from newsstand.data.plain_text import strip_html, strip_shortcodes
from newsstand.data.records import Article

TAG_PREFIX = "tag "

# News states its topic early; the rest of a very long text adds cost and no signal.
_MAX_CHARACTERS = 20_000


def extract_plain_text(article: Article) -> str:
    """Return the title, summary and body without markup, truncated to `_MAX_CHARACTERS`."""
    parts = (strip_shortcodes(strip_html(part)) for part in (article.summary, article.body))
    return "\n".join(filter(None, (article.title, *parts)))[:_MAX_CHARACTERS]


def split_words(text: str, *, fold_case: bool = False) -> list[str]:
    """Return the words by Unicode's rules, with ICU dictionaries for unspaced scripts."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    segments = WordBreaker(text.casefold() if fold_case else text, "en")
    return [segment for segment in segments if any(map(str.isalnum, segment))]


def tokenize(text: str) -> list[str]:
    """Return the case-folded words of `text`."""
    return split_words(text, fold_case=True)


class TokenizedArticle(NamedTuple):
    """An article's tokens by field. `body` includes the summary."""

    title: list[str]
    body: list[str]
    labels: list[str]
    """Category and tags, prefixed so that they cannot collide with a word."""

    @classmethod
    def from_article(cls, article: Article) -> "TokenizedArticle":
        """Return the tokens of `article`."""
        category = [f"category {article.category}"] if article.category else []
        labels = category + [TAG_PREFIX + tag for tag in article.tags]
        return cls(
            tokenize(article.title),
            tokenize(extract_plain_text(article)[len(article.title) :]),
            labels,
        )

    def intern_tokens(self) -> "TokenizedArticle":
        """Return a copy with interned tokens, so that articles share one string per token."""
        return TokenizedArticle(*([sys.intern(token) for token in tokens] for tokens in self))

    @property
    def text_tokens(self) -> list[str]:
        """The title and body tokens."""
        return self.title + self.body

    @property
    def all_tokens(self) -> list[str]:
        """The title, body and label tokens."""
        return self.title + self.body + self.labels
