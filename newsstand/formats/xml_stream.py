"""Streaming of the elements of a large XML document."""

from collections.abc import Iterator
from typing import IO, cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from newsstand.errors import InvalidInputError

_CHUNK_SIZE = 2**16
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
# XML forbids these, but WordPress exports them if an editor pasted them into a post.
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))


def iter_xml_elements(stream: IO[bytes], name: str, depth: int) -> Iterator[Element]:
    """Yield each element at `depth`, where the root is at 0, and then release its memory."""
    parser: XMLPullParser[Element] = XMLPullParser(["start", "end"])
    chunk = stream.read(_CHUNK_SIZE).removeprefix(b"\xef\xbb\xbf").lstrip()
    deleted_bytes = b"" if chunk.startswith(_UTF16_BOMS) else _CONTROL_BYTES
    ancestors: list[Element] = []
    try:
        while chunk:
            parser.feed(chunk.translate(None, deleted_bytes))
            for event, element in cast(Iterator[tuple[str, Element]], parser.read_events()):
                if event == "start":
                    ancestors.append(element)
                    continue
                ancestors.pop()
                if len(ancestors) == depth:
                    yield element
                    ancestors[-1].remove(element)
            chunk = stream.read(_CHUNK_SIZE)
        parser.close()
    except (ParseError, ValueError, LookupError) as error:
        raise InvalidInputError(
            f"{name} is truncated or is not well-formed XML ({error}); fetch or export it again"
        ) from error


def get_local_name(element: Element) -> str:
    """Return the element's tag without its namespace."""
    return element.tag.rpartition("}")[2]


def find_text(element: Element, path: str) -> str:
    """Return the stripped text at `path`, whose steps match in any namespace, or ""."""
    return element.findtext("/".join(f"{{*}}{step}" for step in path.split("/")), "").strip()
