"""The rule for which WordPress posts are public, in each shape that posts come in."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_INTERNAL_POST_TYPES = ("attachment", "nav_menu_item", "revision")


class HiddenPost(NamedTuple):
    """A post that is not public. It has no text, so that none can be stored."""

    id: str
    guid: str
    url: str


def get_hidden_reason(post_type: str, status: str, is_protected: bool) -> str:
    """Return why a post is not public, as a label for reports, or "" if it is public."""
    if post_type in _INTERNAL_POST_TYPES:
        return post_type
    if status != "publish":
        return status[:40] or "without a status"
    return "password-protected" if is_protected else ""


def get_rest_hidden_reason(post: Mapping[str, Any]) -> str:
    """Return `get_hidden_reason` for a post of the REST API, where `status` is optional."""
    texts = post.get("content"), post.get("excerpt")
    is_protected = any(isinstance(text, dict) and text.get("protected") for text in texts)
    return get_hidden_reason(
        str(post.get("type")),
        str(post.get("status") or "publish"),
        is_protected or bool(post.get("password")),
    )


def has_post_columns(names: Sequence[str]) -> bool:
    """Return whether rows with these columns can be posts of the REST API or of `wp_posts`."""
    return "post_status" in names or (
        "title" in names and not {"status", "content", "excerpt"}.isdisjoint(names)
    )


def get_row_hidden_reason(names: Sequence[str], cells: Sequence[Any]) -> str:
    """Return `get_hidden_reason` for a row of a record file, or "" if it is not a post."""
    row = dict(zip(names, cells, strict=False))
    if "post_title" in row and (status := row.get("post_status")):
        is_protected = row.get("post_password") not in (None, "", "NULL")
        return get_hidden_reason(str(row.get("post_type")), str(status), is_protected)
    title = row.get("title")
    return get_rest_hidden_reason(row) if isinstance(title, dict) and "rendered" in title else ""
