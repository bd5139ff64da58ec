"""An article's signature: its weighted terms, by statistics learned from the article stream."""

import math
import re
from collections import Counter

import numpy as np
from xxhash import xxh3_64_intdigest

from newsstand.data.plain_text import strip_html, strip_shortcodes
from newsstand.data.records import Article
from newsstand.numeric.arrays import StructuredArray
from newsstand.text.tokenization import split_words

BUCKET_COUNT = 2**19
MAX_TERMS, _MAX_TITLE_WORDS = 48, 32

TERM_KINDS = range(5)
WORD, CAPITALIZED, NAME, NUMBER, NEGATION = TERM_KINDS
"""A `CAPITALIZED` word may be a name: it starts a title, or the title is in title case."""

TERM_DTYPE = np.dtype(
    [
        ("bucket", "i4"),  # The hash of the stem.
        ("idf", "f4"),  # 0 in an unused entry.
        ("suffix", "u2"),  # The low bytes of the two characters after the stem; 0 if absent.
        ("kind", "u1"),
        ("is_in_title", "?"),
    ]
)
"""A signature is an array of up to `MAX_TERMS` of these."""

_STEM_LENGTH = 5
_MAX_LEAD_WORDS, _MAX_LEAD_CHARACTERS = 60, 600
_MAX_IDF = 6.0
# Until there are statistics, a stem's frequency is estimated from its length in UTF-8 bytes.
_PRIOR_FREQUENCIES = {1: 0.1, 2: 0.1, 3: 0.03, 4: 0.01}
_RARE_PRIOR_FREQUENCY, _PRIOR_REPORT_COUNT = 0.003, 200
_HALF_LIFE_REPORT_COUNT = 20_000
_SUFFIX_PATTERN = re.compile(r" [-|–—] ([^-|–—]+)$")
_NEGATION_PATTERN = re.compile(
    ".*n't|cannot|without|not|no|never|non|ne|pas|nicht|keine?|niet|geen|ikke|inte|ei|nie|não|nu|не|нет|δεν|değil|tidak"
    "|không|不|未|没有|ない|ず|لا|لم|לא|नहीं"
)


class SignatureBuilder:
    """Builds signatures, and learns which terms are common, which are names, and boilerplate."""

    def __init__(self) -> None:
        self._report_count = 0
        self._report_counts_by_bucket: Counter[int] = Counter()
        self._is_seen_in_lowercase = bytearray(BUCKET_COUNT)
        self._article_by_lead: dict[int, int] = {}

    def build(self, article: Article) -> StructuredArray:
        """Return the terms of the title, then the rarest terms of the lead, shape (term_count,)."""
        title_words = split_words(_strip_source_suffix(article))[:_MAX_TITLE_WORDS]
        is_title_case = not any(
            # In a script without case, a capitalized word is a name in another script.
            not word[0].isupper() and word.isalpha() and len(word.encode()) > 4
            for word in title_words
        )
        terms: dict[int, tuple[int, float, int, int, bool]] = {}
        for index, word in enumerate(title_words + self._extract_lead_words(article)):
            stem, suffix = _split_stem(word)
            bucket = xxh3_64_intdigest(stem) % BUCKET_COUNT
            self._is_seen_in_lowercase[bucket] |= word.islower()
            if bucket not in terms:
                is_in_title = index < len(title_words)
                is_case_informative = index > 0 and not is_title_case
                kind = self._classify(word, bucket, is_case_informative) if is_in_title else WORD
                terms[bucket] = bucket, self._compute_idf(stem, bucket), suffix, kind, is_in_title
        ranked_terms = sorted(terms.values(), key=lambda term: (not term[4], -term[1]))
        return np.array(ranked_terms[:MAX_TERMS], TERM_DTYPE)

    def count_report(self, signature: StructuredArray) -> None:
        """Count the terms of an article that duplicates no other.

        Counting duplicates would make the names of a much-reported story look common.
        """
        counts = self._report_counts_by_bucket
        counts.update(signature["bucket"].tolist())
        self._report_count += 1
        if self._report_count == 2 * _HALF_LIFE_REPORT_COUNT:
            self._report_counts_by_bucket = +Counter({key: counts[key] // 2 for key in counts})
            self._report_count = _HALF_LIFE_REPORT_COUNT
            self._article_by_lead.clear()

    def _compute_idf(self, stem: bytes, bucket: int) -> float:
        prior = _PRIOR_FREQUENCIES.get(0 if stem.isdigit() else len(stem), _RARE_PRIOR_FREQUENCY)
        count = self._report_counts_by_bucket.get(bucket, 0) + prior * _PRIOR_REPORT_COUNT
        return min(math.log((self._report_count + _PRIOR_REPORT_COUNT) / count), _MAX_IDF)

    def _classify(self, word: str, bucket: int, is_case_informative: bool) -> int:
        if word[0].isdigit():
            return NUMBER
        if _NEGATION_PATTERN.fullmatch(word.casefold()):
            return NEGATION
        if not word[0].isupper():
            return WORD
        if is_case_informative:
            return NAME
        return WORD if self._is_seen_in_lowercase[bucket] else CAPITALIZED

    def _extract_lead_words(self, article: Article) -> list[str]:
        """Return the first words of the summary and the body, without boilerplate.

        A part is boilerplate if its source has used it in another article.
        """
        words: list[str] = []
        id_hash = hash(article.id)
        for part in article.summary, article.body:
            if part and len(words) < _MAX_LEAD_WORDS:
                text = strip_shortcodes(strip_html(part)).lstrip()[:_MAX_LEAD_CHARACTERS]
                if (
                    self._article_by_lead.setdefault(hash((article.source, text)), id_hash)
                    == id_hash
                ):
                    words += split_words(text)
        return words[:_MAX_LEAD_WORDS]


def _strip_source_suffix(article: Article) -> str:
    """Return the title without a trailing " - Source"."""
    match = _SUFFIX_PATTERN.search(article.title)
    is_source = match and match[1].casefold() in article.source.casefold()
    return article.title[: match.start()] if match and is_source else article.title


def _split_stem(word: str) -> tuple[bytes, int]:
    """Return a prefix of the case-folded word, or all of a number, and the `suffix` field."""
    # Removing separators makes "U.S." equal "US", and "1,000" equal "1000".
    word = word.casefold().removesuffix("'s").replace(".", "").replace(",", "")
    if len(word) <= _STEM_LENGTH or word[-1].isdigit():
        return word.encode(), 0
    first, second = map(ord, word[_STEM_LENGTH : _STEM_LENGTH + 2].ljust(2, "\0"))
    return word[:_STEM_LENGTH].encode(), first % 256 << 8 | second % 256
