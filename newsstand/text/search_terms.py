"""The part of an article that the stores index for related-article search."""

import re
import unicodedata

from newsstand.data.plain_text import strip_html, strip_shortcodes
from newsstand.data.records import Article
from newsstand.text.tokenization import tokenize

_MAX_LEAD_CHARACTERS, _MAX_MARKUP_CHARACTERS = 400, 3000
# Thai, Lao, Burmese, Khmer, kana and Han need ICU's dictionaries. It is too slow for every import.
_UNSPACED_SCRIPT_PATTERN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")
# Punctuation and symbols. Unlike `\W`, these match no combining marks.
_NON_ASCII_SEPARATOR_PATTERN = re.compile("[\x80-\xbf\u060c\u061f\u0964\u2000-\u2bff\u3000-\u3004]")
_WORD_PATTERN = re.compile("[0-9a-z\x80-\U0010ffff]+")


def extract_lead(article: Article) -> str:
    """Return the start of the summary and body, without markup."""
    lead = article.summary
    if article.body and len(lead) < _MAX_LEAD_CHARACTERS:
        lead += " " + strip_shortcodes(strip_html(article.body[:_MAX_MARKUP_CHARACTERS])).lstrip()
    return lead[:_MAX_LEAD_CHARACTERS]


def normalize_search_text(text: str) -> str:
    """Return `text` case-folded, with only ASCII characters between its words."""
    if text.isascii():
        return text.lower()
    if _UNSPACED_SCRIPT_PATTERN.search(text):
        text = " ".join(tokenize(text))
    return _NON_ASCII_SEPARATOR_PATTERN.sub(" ", unicodedata.normalize("NFKC", text)).casefold()


def split_search_words(text: str) -> list[str]:
    """Return the words of the normalized `text`, as SQLite's `ascii` tokenizer splits them."""
    return _WORD_PATTERN.findall(normalize_search_text(text))
