"""Conversion of HTML and WordPress shortcodes to the text that a reader sees."""

import html
import re
from html.entities import html5

from selectolax.lexbor import LexborHTMLParser

# Parse time is quadratic in the number of unclosed tags: a minute for a maximum-length body.
_MAX_HTML_TAGS = 5000
# It is also quadratic in an element's attributes, so they are removed first. This matches every
# start of a tag, in linear time, and stops before the end of an enclosing script or comment.
_TAG_PATTERN = re.compile(
    r"""(</?[a-zA-Z](?:(?!-->)[^\s/<>])*+)(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|(?!-->)[^<>])*+>?"""
)
_INLINE_TAGS = [
    *("a", "abbr", "b", "cite", "code", "em", "font", "i", "mark"),
    *("q", "s", "small", "span", "strong", "sub", "sup", "u", "wbr"),
]
# What prose such as "x<y" or "the <canvas> element" does not contain.
_HTML_EVIDENCE_PATTERN = re.compile(
    r"""</[a-z][\w:-]*+\s*+>  # An end tag.
    | <[a-z][\w:-]*+(?:\s*+/>|\s++[\w:-]++=["'\w/\#])  # An empty element, or an attribute.
    | <(?:br|hr)\s*+> | <!-- | ^\s*+<(?:p|div|span|b|i|em|strong|h\d|ul|li)> | [.!?]\s*+<p>""",
    re.IGNORECASE | re.VERBOSE,
)
_ENTITY_PATTERN = re.compile(r"&(#\d{1,7};|#[xX][\da-fA-F]{1,6};|\w{2,32};)")
_MAX_ESCAPING_DEPTH = 5

# An excerpt may end inside a shortcode, so the closing bracket is optional.
_SHORTCODE_PATTERN = re.compile(r"\[(/?)([a-z][a-z\d_-]*+)((?:[\s=/][^\[\]]*+)?)(\]?)")
_QUOTED_ATTRIBUTE_PATTERN = re.compile(r"""\w=["'“”„«»‘’″]""")
_BUILDER_PREFIXES = ("av_", "cs_", "et_pb_", "fusion_", "mk_", "td_", "ux_", "vc_")
_CORE_SHORTCODES = ("audio", "caption", "embed", "gallery", "playlist", "video")
_NON_TEXT_CONTENT_PATTERN = re.compile(r"(\[(?:embed|vc_raw_html|vc_raw_js)\b[^\[\]]*+\])[^\[]*+")


def to_plain_text(text: str) -> str:
    """Return `text` without markup; unchanged if it has none, like "a < b", "AT&T" or "[sic]".

    Escaped markup is removed too, so that converting the result again does not change it.
    """
    if "<" not in text and "&" not in text and "[" not in text:
        return text
    for _ in range(_MAX_ESCAPING_DEPTH):
        is_html = "<" in text and _HTML_EVIDENCE_PATTERN.search(text)
        converted = strip_shortcodes(
            strip_html(text) if is_html else _ENTITY_PATTERN.sub(_decode_entity, text)
        )
        if converted == text:
            break
        text = " ".join(converted.split())
    return text


def strip_html(markup: str) -> str:
    """Return the text content of `markup`, without scripts and styles."""
    if "<" not in markup and "&" not in markup:
        return markup
    markup = "<".join(markup.split("<", _MAX_HTML_TAGS)[:_MAX_HTML_TAGS])
    document = LexborHTMLParser(_TAG_PATTERN.sub(r"\1>", markup))
    document.strip_tags(["script", "style", "template"])
    document.unwrap_tags(_INLINE_TAGS)
    document.merge_text_nodes()
    return document.text(separator=" ")


def strip_shortcodes(text: str) -> str:
    """Return `text` with a space for each shortcode tag. Other text in brackets is retained."""
    if "[" not in text:
        return text
    names = {
        name
        for slash, name, attributes, bracket in _SHORTCODE_PATTERN.findall(text)
        if (slash and bracket and not attributes)
        or name.startswith(_BUILDER_PREFIXES)
        or _QUOTED_ATTRIBUTE_PATTERN.search(attributes)
        or ("=" in attributes and (name in _CORE_SHORTCODES or "_" in name))
    }
    if not names:
        return text
    return _SHORTCODE_PATTERN.sub(
        lambda match: " " if match[2] in names or "_" in match[2] else match[0],
        _NON_TEXT_CONTENT_PATTERN.sub(r"\1", text),
    )


def _decode_entity(match: re.Match[str]) -> str:
    # `html.unescape` alone also decodes prefixes, such as "&not" in "R&notes;".
    return html.unescape(match[0]) if match[1][0] == "#" else html5.get(match[1], match[0])
