"""How two articles relate by their story links: as duplicates, or as a report and a development."""

from newsstand.catalogue.story_table import StoryRecord, make_story_records
from newsstand.data.records import Article
from newsstand.numeric.arrays import StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.reranking.similarity import DuplicateIndex, compute_similarity
from newsstand.stories.pair_model import MIN_DEVELOPMENT_SECONDS
from newsstand.timestamps import HOUR, MILLISECOND

# A source's verbatim repeat after this long is the next article of a series.
_MAX_REPOST_SECONDS = 12 * HOUR
# Below these cosines, a later article of the same source, or of another, is only another angle.
_OWN_SIMILARITY, _OTHER_SIMILARITY = 0.35, 0.6


def are_duplicates(first: Article, second: Article) -> bool:
    """Return `is_duplicate` for two articles that need not be in a catalogue."""
    return is_duplicate(*make_story_records([first, second]))


@jit_compile()
def is_duplicate(first: StoryRecord, second: StoryRecord) -> bool:
    """Return whether two articles are the same report."""
    shares_report = False
    for index in range(len(first.report_ids)):
        for other_index in range(len(second.report_ids)):
            shares_report |= first.report_ids[index] == second.report_ids[other_index]
    has_publisher_stories = first.publisher_story != 0 and second.publisher_story != 0
    if not shares_report or (
        has_publisher_stories and first.publisher_story != second.publisher_story
    ):
        return False
    if first.source != second.source:
        return True
    # Two articles of one source can both resemble a third article, and still differ.
    is_verbatim: bool = first.report_ids[0] == second.report_ids[0]
    gap_seconds: float = abs(first.published_at - second.published_at)
    return gap_seconds < _MAX_REPOST_SECONDS and (is_verbatim or first.source == 0)


@jit_compile()
def is_own(article: StoryRecord, earlier: StoryRecord) -> bool:
    """Return whether one source has both articles, or the publisher put them in one story."""
    return bool(article.source == earlier.source or article.publisher_story != 0)


@jit_compile()
def is_development(article: StoryRecord, earlier: StoryRecord) -> bool:
    """Return whether `article` may bring news since `earlier`, which is of the same story."""
    gap_seconds: float = article.published_at - earlier.published_at
    # In a batch with one timestamp, the story's first article is the earlier one.
    if gap_seconds == 0 and earlier.is_first and not article.is_first:
        gap_seconds = MILLISECOND
    min_gap_seconds = 0 if is_own(article, earlier) else MIN_DEVELOPMENT_SECONDS
    return gap_seconds > 0 and (
        earlier.withdrawn or (gap_seconds > min_gap_seconds and not is_duplicate(article, earlier))
    )


@jit_compile()
def is_superseding(
    records: StructuredArray, index: DuplicateIndex, later_row: int, row: int
) -> bool:
    """Return whether `later_row` is a development of `row` that can take its position."""
    later, article = records[later_row], records[row]
    threshold = _OWN_SIMILARITY if later.source == article.source else _OTHER_SIMILARITY
    return is_development(later, article) and (
        later.publisher_story != 0
        or compute_similarity(index, row, later_row, threshold) > threshold
    )
