"""Comparison of article URLs, which differ by tracking parameters, fragments and spelling."""

import re
from functools import lru_cache
from itertools import product
from urllib.parse import unquote

_URL_PATTERN = re.compile(
    r"https?://(?:www\.)?([^/?#]+?)(?::80|:443)?(/[^?#]*)?(?:\?([^#]*))?(?:#(.*))?",
    re.IGNORECASE | re.DOTALL,
)
_TRACKING_PARAMETER_PATTERN = re.compile(
    r"""(?:(?:utm|mtm|itm|piwik|matomo|hsa|vero|oly|gad|wt)[_.][\w.]+ | mc_[ce]id
    | (?:at|ga|ns|pk|sc)_(?:campaign|medium|source|content|format|link|ptr|bbc|mchannel|fee|kwd)\w*
    | _{1,2}(?:ga|gl|hs\w+|kx|ke|bhlid|openstat|twitter_impression)
    | (?:fb|g|d|ms|tw|tt|y|wicked)cli?k?id | [gw]braid | srsltid | igshid | igsh | mibextid
    | li_fat_id | mkt_tok | (?:ml|ck)_subscriber\w* | s_cid | cmp | cmpid | ito
    | ocid | icid | intcmp | ncid | smid | smtyp | sara_\w+ | xtor | ftag | guccounter | guce_\w+
    | ref_src | ref_url | referrer | rss | amp | share | sharetype | spm | emc | campaign(?:_id)?
    )(?:=.*)?
    # These may also identify an article, in which case their value has a digit.
    | (?:ref|source|src|from|via|origin|mod|cid|feed|feedtype)=(?:\D*|(?:rss|atom).*)""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_ROUTE_PREFIXES = ("/", "!")  # A single-page application's fragment identifies the article.


@lru_cache(maxsize=2048)
def get_url_key(url: str) -> str:
    """Return the part of an http or https URL that identifies its page, or "" for other text."""
    if not (match := _URL_PATTERN.fullmatch(url)):
        return ""
    host, path, query, fragment = match.groups("")
    key = host.lower() + unquote(path).rstrip("/")
    if query and (parameters := _get_identifying_parameters(query)):
        key += "?" + "&".join(sorted(map(unquote, parameters)))
    return f"{key}#{fragment}" if fragment.startswith(_ROUTE_PREFIXES) else key


def get_url_host(url: str) -> str:
    """Return the host and any port of `url` as `get_url_key` spells them, or ""."""
    match = _URL_PATTERN.fullmatch(url)
    return match[1].lower() if match else ""


def remove_tracking(url: str) -> str:
    """Return `url` without tracking parameters and fragment, and otherwise as it is spelled."""
    url, _, fragment = url.partition("#")
    url, _, query = url.partition("?")
    if parameters := _get_identifying_parameters(query):
        url += "?" + "&".join(parameters)
    return f"{url}#{fragment}" if fragment.startswith(_ROUTE_PREFIXES) else url


def list_url_spellings(url: str) -> list[str]:
    """Return `remove_tracking(url)` with either scheme, and with and without "www." and "/"."""
    address, separator, query = remove_tracking(url).partition("://")[2].partition("?")
    address = address.removeprefix("www.").rstrip("/")
    return [
        f"{scheme}://{prefix}{address}{suffix}{separator}{query}"
        for scheme, prefix, suffix in product(("http", "https"), ("", "www."), ("", "/"))
    ]


def _get_identifying_parameters(query: str) -> list[str]:
    return [
        parameter
        for parameter in query.replace("&amp;", "&").split("&")
        if parameter and not _TRACKING_PARAMETER_PATTERN.fullmatch(parameter)
    ]
