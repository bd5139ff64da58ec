"""Feed downloads, with a total timeout and a size limit."""

import asyncio
import gzip
import io
import re
import ssl
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

import httpx

from indexer.repositories.job_state import CacheValidators
from newsstand.errors import InvalidInputError
from newsstand.settings.maintenance import PollSettings

_MAX_REDIRECTS = 5
_MAX_ERROR_BYTES = 4096
_HEADERS = {
    "User-Agent": "Newsstand",
    "Accept": "application/feed+json, application/atom+xml, application/rss+xml, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


class Download(NamedTuple):
    """A feed document and its response metadata."""

    content: bytes
    name: str
    """The file path or redacted URL, safe for messages and logs."""
    url: str = ""
    """The final URL after redirects."""
    charset: str | None = None
    headers: Mapping[str, str] = {}

    @property
    def validators(self) -> CacheValidators:
        """The validators for the next, conditional request."""
        return CacheValidators(self.headers.get("ETag", ""), self.headers.get("Last-Modified", ""))


class HttpStatusError(InvalidInputError):
    """A response other than 200, with the start of its body as `content`."""

    def __init__(self, name: str, status: int, content: bytes) -> None:
        super().__init__(f"{name} answered {status}; check the URL")
        self.status, self.content = status, content


def download_document(url: str, settings: PollSettings) -> Download:
    """Return the document at `url`, unconditionally."""
    return cast(Download, download_feed(url, settings))


def download_feed(
    url: str, settings: PollSettings, validators: CacheValidators | None = None
) -> Download | None:
    """Return the feed at `url`, or None if the server reports it unchanged since `validators`."""
    try:
        # Only a coroutine can be cancelled at a total deadline, however slowly the server sends.
        # It runs in a separate thread because the calling thread may have a running event loop.
        with ThreadPoolExecutor(1) as executor:
            coroutine = asyncio.wait_for(
                _fetch_feed(url, settings, validators), settings.timeout_seconds
            )
            return executor.submit(asyncio.run, coroutine).result()
    except TimeoutError as error:
        raise InvalidInputError(
            f"{redact_url(url)} took over {settings.timeout_seconds:g} s; "
            "try again, or increase the setting poll.timeout_seconds"
        ) from error
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        message = str(error) or type(error).__name__
        raise InvalidInputError(f"{redact_url(url)} could not be fetched: {message}") from error


def read_feed_file(path: Path, name: str, settings: PollSettings) -> Download:
    """Return the feed in a local file, enforcing `settings.max_bytes`."""
    with path.open("rb") as file:
        content = file.read(settings.max_bytes + 1)
    _check_size(len(content), name, settings)
    return Download(content, name)


def decompress(document: Download, settings: PollSettings) -> bytes:
    """Return the content of a plain or gzipped document, enforcing `settings.max_bytes`."""
    if not document.content.startswith(b"\x1f\x8b"):
        return document.content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(document.content)).read(settings.max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInputError(
            f"{document.name} has corrupt gzip data ({error}); fetch it again"
        ) from error
    _check_size(len(content), document.name, settings)
    return content


def redact_url(url: str) -> str:
    """Return `url` without user info, query and fragment, which may contain credentials."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


async def _fetch_feed(
    url: str, settings: PollSettings, validators: CacheValidators | None
) -> Download | None:
    name, validators = redact_url(url), validators or CacheValidators()
    validator_headers = {
        "If-None-Match": validators.etag,
        "If-Modified-Since": validators.last_modified,
    }
    conditional_headers = {
        header: value for header, value in validator_headers.items() if value and value.isascii()
    }
    async with httpx.AsyncClient(
        headers=_HEADERS, timeout=None, verify=_get_ssl_context()
    ) as client:
        request = client.build_request("GET", url, headers=conditional_headers)
        # Redirects are followed manually, because httpx reads their bodies without a size limit.
        for _ in range(_MAX_REDIRECTS + 1):
            if request.url.scheme not in ("http", "https") or (request.url.port or 0) > 65535:
                raise InvalidInputError(f"{name}: only http and https URLs are supported")
            response = await client.send(request, stream=True)
            try:
                if response.status_code == httpx.codes.NOT_MODIFIED and conditional_headers:
                    return None
                if response.next_request is None:
                    return await _read_response(response, name, settings)
                request = response.next_request
            finally:
                await response.aclose()
    raise InvalidInputError(f"{name} redirects over {_MAX_REDIRECTS} times; check the URL")


async def _read_response(response: httpx.Response, name: str, settings: PollSettings) -> Download:
    headers = response.headers
    # A single gzip layer bounds the decompressed size of a chunk; other encodings may not.
    if headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip"):
        raise InvalidInputError(f"{name} has an unsupported Content-Encoding")
    if response.status_code != httpx.codes.OK:
        body = await anext(response.aiter_bytes(_MAX_ERROR_BYTES), b"")
        raise HttpStatusError(name, response.status_code, body)
    content = bytearray()
    async for chunk in response.aiter_bytes():
        _check_size(len(content) + len(chunk), name, settings)
        content += chunk
    base_url = str(response.url.copy_with(userinfo=b"", query=None))
    return Download(bytes(content), name, base_url, response.charset_encoding, headers)


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Loading the certificates takes longer than fetching a page of posts from a nearby host."""
    return httpx.create_ssl_context()


def _check_size(size: int, name: str, settings: PollSettings) -> None:
    if size > settings.max_bytes:
        raise InvalidInputError(
            f"{name} is over {settings.max_bytes:,} bytes; increase the setting poll.max_bytes"
        )
