"""Selection of an article's image among avatars, icons and tracking pixels."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from selectolax.lexbor import LexborHTMLParser

from newsstand.data.schemas import MAX_LINK_LENGTH
from newsstand.formats.entries import resolve_http_url

Image = Mapping[str, str | None]
"""The attributes of an image: `url`, and any of `width`, `height` and `class`."""

_MIN_WIDTH, _MIN_HEIGHT = 50, 32
_MAX_INLINE_IMAGES = 20
_IMAGE_TAG_PATTERN = re.compile(r"""<img\s(?:[^<>"]|"[^"]{0,4096}+"){0,4096}+>""", re.IGNORECASE)
_DECORATION_URL_PATTERN = re.compile(
    r"""//[\w.-]*(?:gravatar\.com|feedburner\.com|feedblitz\.com|doubleclick\.net)/
    | //(?:pixel|stats|avatars?)\. | /_/stat\b | /tr\?
    | /(?:avatars?|authors?|emoji|smilies|icons)/
    | /(?:avatar|pixel|spacer|blank|beacon|track(?:ing|er)?|1x1)(?:[-_][\dx]+)?(?:\.\w+)?(?:\?|$)
    | [-_](?:avatar|headshot|byline|pixel)(?:[-_][\dx]+)?\.\w+(?:\?|$)""",
    re.IGNORECASE | re.VERBOSE,
)
_DECORATION_CLASS_PATTERN = re.compile(r"avatar|author|byline|emoji|smiley", re.IGNORECASE)


def select_image(images: Iterable[Image], html: str, base_url: str) -> str:
    """Return the URL of the widest of `images` or else of the first image in `html`, if any."""
    widest_first = sorted(images, key=lambda image: -(_get_size(image, "width") or 0))
    for image in chain(widest_first, _iter_inline_images(html)):
        url = resolve_http_url(image.get("url"), base_url)
        if 0 < len(url) <= MAX_LINK_LENGTH and not _is_decoration(url, image):
            return url
    return ""


def _iter_inline_images(html: str) -> Iterator[Image]:
    for tag in islice(_IMAGE_TAG_PATTERN.finditer(html), _MAX_INLINE_IMAGES):
        for element in LexborHTMLParser(tag[0]).css("img"):
            attributes = element.attributes
            # With lazy loading, `src` is a placeholder.
            url = attributes.get("data-src") or attributes.get("data-lazy-src")
            yield attributes | {"url": url or attributes.get("src")}


def _is_decoration(url: str, image: Image) -> bool:
    width, height = _get_size(image, "width"), _get_size(image, "height")
    return bool(
        (width is not None and width < _MIN_WIDTH)
        or (height is not None and height < _MIN_HEIGHT)
        or _DECORATION_URL_PATTERN.search(url)
        or _DECORATION_CLASS_PATTERN.search(image.get("class") or "")
    )


def _get_size(image: Image, dimension: str) -> int | None:
    match = re.fullmatch(r"(\d{1,5})(?:px)?", image.get(dimension) or "")
    return int(match[1]) if match else None
