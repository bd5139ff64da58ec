"""Importing a URL or a file, whose format is recognized by its content."""

import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO

from indexer.ingestion.batch_writer import ImportReport
from indexer.ingestion.download import (
    Download,
    decompress,
    download_feed,
    read_feed_file,
    redact_url,
)
from indexer.ingestion.feeds.identity import Feed
from indexer.ingestion.feeds.wordpress_api import PostsApi, is_api_url
from indexer.ingestion.feeds.wordpress_sync import WordPressSync
from indexer.ingestion.feeds.writer import EntryWriter, make_feed, make_wordpress_feed
from indexer.repositories.job_state import CACHE_VALIDATORS
from indexer.store import Store
from newsstand.data.urls import get_url_host
from newsstand.errors import InvalidInputError
from newsstand.formats.entries import EntryParser
from newsstand.formats.row_errors import ignore_row_error
from newsstand.formats.sitemaps import is_sitemap, read_sitemap
from newsstand.formats.syndication import read_feed
from newsstand.formats.text_files import UnreadableFileError, open_binary
from newsstand.formats.wordpress import rest
from newsstand.formats.wordpress.export_file import HEAD_SIZE, ExportFile, StreamOpener, is_export
from newsstand.settings.maintenance import PollSettings

_MAX_SITEMAPS = 1000
_EXPORT_URL_PATTERN = re.compile(r"[^?#]*\.(xml|wxr|json|gz)([?#]|$)")


class FeedImporter:
    """Imports feeds, sitemaps and WordPress sites, counting their articles in `report`."""

    def __init__(
        self,
        store: Store,
        settings: PollSettings,
        report: ImportReport,
        *,
        is_poll: bool = False,
        shift_to_now: bool = False,
        zone: tzinfo | None = None,
        time_format: str = "",
        post_type: str = "post",
    ) -> None:
        """With `is_poll`, only what has changed since the last poll is downloaded."""
        self._store, self._settings, self._report = store, settings, report
        self._is_poll, self._post_type = is_poll, post_type
        self._writer = EntryWriter(store, report, shift_to_now)
        self._parser = EntryParser(
            report.record_row_error, report.record_warning, zone or settings.get_zone(), time_format
        )

    def import_source(self, source: str) -> None:
        """Import a URL or a path in any supported format."""
        if "://" not in source and not self._is_poll:
            self._import_file(Path(source), source)
        elif is_api_url(source):
            self._import_api(PostsApi(source, self._settings))
        else:
            self._import_url(source)

    def import_wordpress(self, source: str) -> None:
        """Import a path, or the URL of a site, of its API or of an export."""
        if "://" not in source or is_api_url(source) or _EXPORT_URL_PATTERN.match(source):
            self.import_source(source)
        else:
            api = PostsApi(source, self._settings)
            api.select_url_form()
            self._import_api(api)

    def _import_file(self, path: Path, name: str) -> None:
        """Import a file. An export is streamed; the others are limited to `poll.max_bytes`."""
        if path.is_file() and is_export(_read_head(path, name)):
            self._import_export(partial(_open_file, path, name), name)
        else:
            document = read_feed_file(path, name, self._settings)
            self._import_sitemaps(
                self._import_document(make_feed(str(path.absolute())), document), ""
            )

    def _import_url(self, url: str) -> None:
        child_urls, final_url = self._import_single_url(url)
        self._import_sitemaps(child_urls, get_url_host(final_url))

    def _import_single_url(self, url: str) -> tuple[list[str], str]:
        """Return the sitemaps that the document lists, and its URL after redirects."""
        key = sha256(url.encode()).hexdigest()[:32]  # The URL may contain a token.
        validators = CACHE_VALIDATORS.get(self._store, key) if self._is_poll else None
        if not (document := download_feed(url, self._settings, validators)):
            return [], url
        child_urls = self._import_document(make_feed(url), document)
        # Stored last, so that an interrupted import is repeated. An index does not change when
        # its sitemaps do.
        if self._is_poll and not child_urls:
            CACHE_VALIDATORS.put(self._store, key, document.validators)
        return child_urls, document.url

    def _import_sitemaps(self, urls: list[str], host: str) -> None:
        """Import the sitemaps of an index. The protocol confines them to its `host`, if any."""
        pending_urls, seen_urls = deque(urls), set[str]()
        while pending_urls:
            if (url := pending_urls.popleft()) in seen_urls:
                continue
            seen_urls.add(url)
            if len(seen_urls) > _MAX_SITEMAPS:
                raise InvalidInputError(
                    f"The index lists over {_MAX_SITEMAPS:,} sitemaps; use the news sitemap's URL"
                )
            try:
                if host not in ("", get_url_host(url)):
                    raise InvalidInputError(
                        f"{redact_url(url)} is on another host; import it by its own URL"
                    )
                pending_urls += self._import_single_url(url)[0]
            except InvalidInputError as error:
                self._report.record_row_error("Sitemap index", str(error))

    def _import_document(self, feed: Feed, document: Download) -> list[str]:
        """Return the URLs of the sitemaps that it lists, if it is an index."""
        content, name = decompress(document, self._settings), document.name
        if is_export(content):
            self._import_export(lambda: nullcontext(io.BytesIO(content)), name)
        elif rest.is_rest_response(content):
            self._import_saved_response(rest.decode_posts(content, name), name)
        elif is_sitemap(content):
            entries, other_url_count, child_urls = read_sitemap(
                content, name, self._parser, document.url
            )
            if other_url_count:
                self._report.record_warning(
                    name, f"skipped {other_url_count:,} URLs that have no news:news element"
                )
            self._writer.write_entries(feed, entries)
            return child_urls
        else:
            items = read_feed(
                content, name, self._parser, base_url=document.url, charset=document.charset
            )
            self._writer.write_entries(feed, list(items))
        return []

    def _import_export(self, open_stream: StreamOpener, name: str) -> None:
        export, post_type = ExportFile(open_stream, name), self._post_type
        silent_parser = replace(
            self._parser, on_row_error=ignore_row_error, on_warning=ignore_row_error
        )
        self._writer.set_time_offset(export.read_posts(post_type, silent_parser, Counter()))
        self._writer.write_posts(
            make_wordpress_feed(export.site_url, "posts" if post_type == "post" else post_type),
            export.read_posts(post_type, self._parser, self._report.skipped_counts),
            export.exported_at,
        )

    def _import_saved_response(self, posts: list[rest.Post], name: str) -> None:
        self._writer.write_posts(
            make_wordpress_feed(f"https://{get_url_host(str(posts[0].get('link')))}"),
            rest.read_posts(posts, name, "", self._parser, self._report.skipped_counts),
            valid_at=None,
        )

    def _import_api(self, api: PostsApi) -> None:
        WordPressSync(api, self._writer, self._parser).run(is_incremental=self._is_poll)


def _read_head(path: Path, name: str) -> bytes:
    with _open_file(path, name) as stream:
        return stream.read(HEAD_SIZE)


@contextmanager
def _open_file(path: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with open_binary(path) as stream:
            yield stream
    except UnreadableFileError as error:
        raise InvalidInputError(f"{name}: {error}") from error
