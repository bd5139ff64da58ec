"""The audit log, a page at a time."""

from flask import Blueprint

from indexer.repositories.audit_log import get_audit_page
from service.console.pages import get_container, get_query_param, render_page

_PAGE_SIZE = 30

blueprint = Blueprint("audit", __name__)


@blueprint.get("/audit")
def show_audit_log() -> str:
    """Return the page of the entries that are older than `cursor`."""
    store, cursor = get_container().store, get_query_param("cursor")
    page = get_audit_page(store, _PAGE_SIZE, cursor)
    ids = {entry.rule.value if entry.rule else entry.article_id for entry in page.entries}
    articles = store.articles.get_many([id for id in ids if id])
    return render_page("audit", page=page, cursor=cursor, articles=articles)
