"""What imports from WordPress remember between runs."""

from msgspec import Struct

from indexer.store.collection import DocumentCollection


class WordPressCursor(Struct, frozen=True):
    """How far a site's REST API has been read."""

    modified_at: str = ""
    """The latest `modified_gmt` that has been stored."""
    listed_at: float = 0.0
    """When the ids of all posts were last listed."""


WORDPRESS_CURSORS = DocumentCollection("wordpress-cursor", WordPressCursor, is_backed_up=False)

UNPUBLISHED_TIMES = DocumentCollection("unpublished", float, is_backed_up=False)
"""By id of an article that only WordPress withdrew: a time at which its post was not public.

A backup omits them, because restoring one could undo a later withdrawal by an editor.
"""
