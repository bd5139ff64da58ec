import pytest

from indexer.backends.sqlite import open_sqlite_store
from indexer.factory import open_store
from newsstand.data.records import Article
from newsstand.data.selectors import get_labels
from tests.support.feeds import SITE, get_titles, import_document, make_channel, make_item


@pytest.fixture
def store(tmp_path):
    return open_sqlite_store(tmp_path / "home")


@pytest.fixture
def import_items(store, tmp_path):
    def import_channel(*items, name="feed.rss", **channel):
        return import_document(store, tmp_path / name, make_channel(*items, **channel))

    return import_channel


def test_changed_guid_preserves_id_and_withdrawal(deployment, tmp_path):
    store = open_store(deployment)
    store.articles.put_many([Article("m#0", "Mill", source="Valley Times", url=f"{SITE}/mill")])
    store.articles.set_withdrawn("m#0", True)
    for number, (title, path) in enumerate(
        [("Mill", "/mill?utm_medium=rss"), ("New", "/mill/")], 1
    ):
        channel = make_channel(make_item(title, path, f"m#{number}"))
        import_document(store, tmp_path / f"{number}.rss", channel)
    assert [(a.id, a.title, a.withdrawn) for a in store.articles.scan()] == [("m#0", "New", True)]


@pytest.mark.parametrize(
    "items",
    [
        [("One", "/1", "same"), ("Two", "/2", "same"), ("Three", "/3", "same")],
        [("One", None, "same"), ("Two", None, "same"), ("Three", None, "same")],
        [("One", "/live", "a"), ("Two", "/live", "b"), ("Three", "/live", "c")],
        [("One", "/live", None), ("Two", "/live", None), ("Three", "/live", None)],
        [("One", "/?p=1", None), ("Two", "/?p=2", None), ("Three", "/?p=3", None)],
    ],
)
def test_items_that_share_only_a_guid_or_a_link_stay_apart(store, import_items, items):
    first, second, third = (make_item(*item) for item in items)
    import_items(second, first)
    earlier_titles = get_titles(store)
    assert import_items(third, second).articles.new_count == 1
    assert import_items(first, third, second).articles.new_count == 0
    assert sorted(get_titles(store).values()) == ["One", "Three", "Two"]
    assert earlier_titles.items() < get_titles(store).items()


@pytest.mark.parametrize(
    ("first", "second", "expected_count"),
    [
        (("Mill sold", "/mill", "same"), ("Rain due", "/rain", "same"), 2),
        (("Mill sold", "/", "a"), ("Rain due", "/", "b"), 2),
        (("Mill sold", "/live#1", "a"), ("Rain due", "/live#2", "b"), 2),
        (("Weather", "/monday", "a"), ("Weather", "/tuesday", "b"), 2),
        (("Mill sold", "/mill", "a"), ("Mill sold", "/moved", "a"), 1),
        (("Old mill sold", "/sold", "a"), ("Old mill not sold", "/not-sold", "a"), 1),
        (("Mill sold", "/mill", "post-4711"), ("Deal is off", "/deal", "post-4711"), 1),
    ],
)
def test_identity_across_polls(store, import_items, first, second, expected_count):
    import_items(make_item(*first))
    import_items(make_item(*second))
    assert len(get_titles(store)) == expected_count
    assert second[0] in get_titles(store).values()


def test_article_in_two_section_feeds_has_both_labels_and_does_not_flip(store, import_items):
    def import_section(name, category, title="Derby"):
        extra = f"<category>{category}</category><description>In {name}</description>"
        item = make_item(title, f"/derby?utm_campaign={name}", f"{name}-1", extra)
        return import_items(item, name=name, title=name).articles.new_count

    sections = [("Sport", "Football"), ("Local", "Town")]
    assert [import_section(*section) for section in 2 * sections] == [1, 1, 0, 0]
    (article,) = store.articles.scan()
    assert (article.category, article.source, article.summary) == ("Football", "Sport", "In Sport")
    assert {("category", "Town"), ("source", "Local"), ("tag", "Town")} < {*get_labels(article)}

    assert [import_section("Local", "County", "Corrected"), import_section(*sections[0])] == [1, 0]
    (article,) = store.articles.scan()
    assert (article.title, article.tags) == ("Corrected", ("Football", "County"))


def test_feed_does_not_erase_fields_of_a_published_article(store, import_items):
    fields = {"body": "Text", "category": "Trade", "expires_at": 2e9, "attributes": {"paid": True}}
    store.articles.put_many([Article("7", "Mill", url=f"{SITE}/mill", **fields)])
    import_items(make_item("Mill", "/mill", "guid"))
    (article,) = store.articles.scan()
    assert {name: getattr(article, name) for name in fields} == fields
