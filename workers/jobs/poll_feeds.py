"""Polling the feeds, sitemaps and WordPress sites in `poll.feeds`."""

import logging
from contextlib import ExitStack

from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.feeds.importer import FeedImporter
from indexer.store import Store
from newsstand.errors import InvalidInputError
from newsstand.settings import Settings

logger = logging.getLogger(__name__)


class _LoggedReport(ImportReport):
    def record_row_error(self, location: str, cause: str) -> None:
        super().record_row_error(location, cause)
        logger.warning("Skipped %s: %s", location, cause)

    def record_warning(self, location: str, message: str) -> None:
        logger.warning("%s: %s", location, message)


def poll_feeds(store: Store, settings: Settings) -> int:
    """Import each feed that has changed. Return the number of new or changed articles.

    An unreachable or invalid feed is logged. Any other error propagates to the job loop, but only
    after the remaining feeds have been polled.
    """
    report = _LoggedReport()
    importer = FeedImporter(store, settings.poll, report, is_poll=True)
    # ExitStack runs every callback, in reverse order, even if some of them raise.
    with ExitStack() as stack:
        for url in reversed(dict.fromkeys(settings.poll.feeds)):
            stack.callback(_poll_feed, importer, url)
    return report.articles.new_count


def _poll_feed(importer: FeedImporter, url: str) -> None:
    try:
        importer.import_source(url)
    except InvalidInputError as error:
        logger.warning("Feed not polled: %s", error)
