"""One run of `newsstand newsletter`.

The lists go to a journal first. Only when the output file is complete are they recorded as sent,
so an interruption never marks an article as sent that nobody can receive.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from more_itertools import chunked
from xxhash import xxh3_128_hexdigest

from indexer.atomic_file import write_atomically
from newsstand.errors import InvalidInputError, StoreUnavailableError
from service.cli.newsletter_files import Journal, open_journal, write_csv, write_json_lines
from service.container import ServiceContainer
from service.serving.newsletters import Newsletter
from service.serving.queries import FeedQuery
from workers.jobs.update_users import update_users

_BATCH_SIZE = 1000


@dataclass
class NewsletterRun:
    """Writes the lists of `query` to `output_path`, a batch of users at a time."""

    container: ServiceContainer
    query: FeedQuery
    exclude_sent: bool
    output_path: Path
    on_progress: Callable[[str], None]
    _short_list_count: int = 0

    def write_lists(
        self, user_ids: Sequence[str], audience: str, *, is_dry_run: bool, may_overwrite: bool
    ) -> tuple[int, int]:
        """Return the number of lists, and of those below the limit.

        An interrupted run is resumed if it had the same query and `audience`.
        """
        run_key = xxh3_128_hexdigest(repr((self.query, self.exclude_sent, audience)).encode())
        with open_journal(self.output_path, run_key) as journal:
            if journal.list_count:
                self.on_progress(f"Resuming after {journal.list_count:,} lists")
            elif self.output_path.exists() and not may_overwrite:
                raise InvalidInputError(
                    f"{self.output_path} exists; choose another name, or pass --overwrite"
                )
            self._fill_journal(journal, user_ids)
            with write_atomically(self.output_path, 0o600) as file:
                if self.output_path.suffix.lower() == ".csv":
                    write_csv(file, self._remove_hidden(journal), self.query.limit)
                else:
                    write_json_lines(file, self._remove_hidden(journal))
            if not is_dry_run:
                self.on_progress("Recording the sends")
                for batch in chunked(journal, _BATCH_SIZE):
                    self.container.newsletters.record_sends(batch)
            return journal.list_count, self._short_list_count

    def _fill_journal(self, journal: Journal, user_ids: Sequence[str]) -> None:
        cache, completed_ids = self.container.cache, {entry.user_id for entry in journal}
        pending_ids = [id for id in user_ids if id not in completed_ids]
        total_count, start_time = len(completed_ids) + len(pending_ids), time.monotonic()
        for batch in chunked(pending_ids, _BATCH_SIZE):
            update_users(cache.store, cache.snapshot.generation, batch)
            newsletters = self.container.newsletters.build_lists(
                self.query, batch, exclude_sent=self.exclude_sent
            )
            if not cache.store_is_up:  # The lists are the fallback's, which are not personal.
                raise StoreUnavailableError("The store is down; repeat the command to continue")
            journal.append(newsletters)
            rate = (journal.list_count - len(completed_ids)) / (time.monotonic() - start_time)
            self.on_progress(
                f"{journal.list_count:,} of {total_count:,} lists, "
                f"about {(total_count - journal.list_count) / rate:,.0f} s left"
            )
            cache.update()

    def _remove_hidden(self, newsletters: Iterable[Newsletter]) -> Iterator[Newsletter]:
        """Yield `newsletters` without the articles withdrawn or blocked since they were built."""
        snapshot, now = self.container.cache.snapshot, time.time()
        rule_set = self.container.recommendations.get_rule_set(snapshot, now)
        catalogue = snapshot.catalogue

        @cache
        def is_servable(article_id: str) -> bool:
            row = catalogue.find_row(article_id)
            return row is not None and not rule_set.is_hidden(catalogue.articles[row], now)

        for newsletter in newsletters:
            response = newsletter.response
            response.items = [item for item in response.articles if is_servable(item.id)]
            self._short_list_count += len(response.items) < self.query.limit
            yield newsletter
