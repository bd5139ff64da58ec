import time
from collections import Counter

import pytest

from newsstand.timestamps import HOUR
from tests.support.api_client import (
    assert_success,
    get_article_ids,
    get_most_active_user,
    make_article,
    make_resource_path,
    make_unique_id,
)


def test_top_articles_come_first_without_repeats_or_near_duplicates(api):
    category, (first, second, *_) = api.publish_category(8)
    title = api.get(make_resource_path("articles", first))["title"]
    (duplicate_id,) = api.publish(make_article(category=category, title=title))
    api.create_rule("top", article_id=second, position=2)
    api.create_rule("top", article_id=first, position=1)

    pages = list(api.get_all_pages(user_id=get_most_active_user(1), category=category, limit=3))
    placements = [(item["id"], item.get("placed")) for item in pages[0]["items"]]
    assert placements[:2] == [(first, "top"), (second, "top")]
    served_ids = [id for page in pages for id in get_article_ids(page)]
    assert len(served_ids) == len(set(served_ids)) == 8
    assert duplicate_id not in served_ids


def test_newest_top_story_is_first_until_it_is_moved(api):
    category, ids = api.publish_category(3)
    rules = [
        api.create_rule("top", article_id=id, starts_at=time.time() - 10 + index)
        for index, id in enumerate(ids)
    ]
    assert get_article_ids(api.get_feed(category=category)) == ids[::-1]
    for _ in range(2):
        api.post(f"/v1/rules/{rules[2]['id']}/move", {"position": 2})
    expected_ids = [ids[1], ids[2], ids[0]]
    assert get_article_ids(api.get_feed(category=category)) == expected_ids
    assert [rule["position"] for rule in api.get("/v1/rules")["rules"]] == [3, 1, 2]


def test_rule_without_effect_has_a_warning_and_suggestions(api):
    category, (id, *_) = api.publish_category(2, attributes={"desk": "Zürich, Nord"})
    expired = make_article(published_at=time.time() - 200 * HOUR)
    embargoed = make_article(published_at=time.time() + HOUR)
    api.publish(expired, embargoed)
    assert "warning" not in api.create_rule("cap", selector="desk:*", most=1)
    for subject, value, expected_suggestion in [
        ("category", f"{category.upper()} ", category),
        ("selector", "Desk:zurich\\, nord", "desk:Zürich\\, Nord"),
    ]:
        rule = api.create_rule("boost", factor=2, **{subject: value})
        assert rule["warning"] == f"No current article matches this {subject}."
        assert rule["suggestions"][0] == expected_suggestion
    api.create_rule("block", category=category)
    for article_id, cause in (
        (id, "blocks"),
        (expired["id"], "expired"),
        (embargoed["id"], "embargo"),
    ):
        assert cause in api.create_rule("top", article_id=article_id)["warning"]


def test_top_article_is_omitted_if_read_excluded_or_filtered(api):
    (_, (top_id,)), user_id = api.publish_category(1), make_unique_id("user")
    api.create_rule("top", article_id=top_id)
    assert get_article_ids(api.get_feed(user_id=user_id))[0] == top_id
    assert top_id not in get_article_ids(api.get_feed(exclude=top_id))
    assert top_id not in get_article_ids(api.get_feed(category="another"))
    api.send_event("click", user_id, top_id)
    assert top_id not in get_article_ids(api.get_feed(user_id=user_id))


def test_pin_keeps_its_position_across_pages(api):
    first_id, second_id = get_article_ids(api.get_feed(user_id=get_most_active_user(2)))[:2]
    api.create_rule("pin", article_id=first_id, position=7)
    api.create_rule("pin", article_id=second_id, position=3)
    first = api.get_feed(user_id=get_most_active_user(2), limit=5)
    served_ids = get_article_ids(first) + get_article_ids(
        api.get_feed(user_id=get_most_active_user(2), limit=5, cursor=first["next_cursor"])
    )
    assert len(set(served_ids)) == 10
    assert (served_ids.index(second_id), served_ids.index(first_id)) == (2, 6)


@pytest.mark.parametrize("target_field", ["article_id", "category"])
def test_boost_promotes_a_low_ranked_article(api, target_field):
    category, (id,) = api.publish_category(1, published_at=time.time() - 40 * HOUR)
    assert id not in get_article_ids(api.get_feed(user_id=get_most_active_user(2), limit=3))
    api.create_rule(
        "boost", factor=1000, **{target_field: id if target_field == "article_id" else category}
    )
    assert id in get_article_ids(api.get_feed(user_id=get_most_active_user(2), limit=3))


def test_caps_limit_categories_and_the_page_stays_full(api):
    def count_by_category():
        items = api.get_feed(user_id=get_most_active_user(2), limit=12)["items"]
        assert len(items) == 12
        return Counter(item["category"] for item in items if "category" in item)

    ((top_category, count),) = count_by_category().most_common(1)
    assert count > 2
    api.create_rule("cap", category="*", most=2)
    api.create_rule("cap", category=top_category, most=1)
    assert (count_by_category()[top_category], max(count_by_category().values())) == (1, 2)


def test_rule_is_active_between_starts_at_and_ends_at(api, monkeypatch):
    (category, (id,)), now = api.publish_category(1), time.time()
    api.create_rule("block", article_id=id, starts_at=now + 100, ends_at=now + 200)
    for offset_seconds, expected_ids in (0, [id]), (150, []), (250, [id]):
        monkeypatch.setattr(
            time, "time", lambda offset_seconds=offset_seconds: now + 1 + offset_seconds
        )
        assert get_article_ids(api.get_feed(category=category)) == expected_ids


@pytest.mark.parametrize("removal_method", ["withdraw", "article_id", "source", "tag"])
@pytest.mark.expect_fallback
def test_withdrawn_or_blocked_article_is_absent_from_every_route(api, removal_method):
    label, summary = make_unique_id("label"), make_article()["title"]  # It relates the articles.
    category, other_ids = api.publish_category(3, summary=summary)
    (removed_id,) = api.publish(
        make_article(category=category, source=label, tags=[label], summary=summary)
    )
    api.create_rule("pin", article_id=removed_id, position=2)
    cursor, read_key = (
        api.get_feed(category=category, limit=1)["next_cursor"],
        api.create_key("read"),
    )

    def get_routes_returning_article():
        lists = {
            "feed": api.get_feed(category=category),
            "cursor": api.get_feed(category=category, cursor=cursor),
            "related": api.get("/v1/related", article_id=other_ids[0], category=category),
            "trending": api.get("/v1/trending", category=category),
            "rank": api.post(
                "/v1/rank",
                {"user_id": get_most_active_user(1), "article_ids": [removed_id, *other_ids]},
            ),
            "batch": api.post("/v1/feeds", {"user_ids": ["u"], "category": [category]})["feeds"][
                "u"
            ],
        }
        api.container.cache.store_is_up = False
        lists["fallback"] = api.get_feed(user_id=get_most_active_user(1), category=category)
        api.container.cache.store_is_up = True
        pages = {
            "article": api.client.get(make_resource_path("articles", removed_id), headers=read_key),
            "its related": api.client.get("/v1/related", params={"article_id": removed_id}),
        }
        return [name for name, feed in lists.items() if removed_id in get_article_ids(feed)] + [
            name for name, response in pages.items() if response.status_code != 404
        ]

    assert len(get_routes_returning_article()) == 9
    if removal_method == "withdraw":
        assert_success(api.client.delete(make_resource_path("articles", removed_id)))
    else:
        api.create_rule(
            "block", **{removal_method: removed_id if removal_method == "article_id" else label}
        )
    api.run_pending_jobs()
    assert get_routes_returning_article() == []
    assert api.get(make_resource_path("articles", removed_id)).get("withdrawn", False) == (
        removal_method == "withdraw"
    )


def test_only_restore_undoes_withdrawal_and_all_actions_are_audited(api):
    article = make_article(category=make_unique_id("category"))
    (id,) = api.publish(article)
    assert_success(api.client.delete(make_resource_path("articles", id)))
    api.publish(article | {"summary": "Corrected"})
    assert get_article_ids(api.get_feed(category=article["category"])) == []
    api.post("/v1/restore", {"article_id": id})
    api.run_pending_jobs()

    rule = api.create_rule("block", article_id=id, note="legal")
    assert api.get("/v1/rules") == {"rules": [rule]}
    assert_success(
        api.client.delete(
            make_resource_path("rules", rule["id"]), headers=api.create_key("publish")
        )
    )
    assert api.get("/v1/rules") == {"rules": []}
    assert get_article_ids(api.get_feed(category=article["category"])) == [id]

    entries = api.get("/v1/audit", limit=4)["entries"]
    assert [(entry["deed"], entry["actor"].split()[0]) for entry in entries] == [
        ("end_rule", "test"),
        ("create_rule", "admin_key"),
        ("restore", "admin_key"),
        ("withdraw", "admin_key"),
    ]
    assert (entries[1]["rule"], entries[3]["article_id"]) == (rule, id)


def test_invalid_rule_is_rejected_with_the_field_name(api):
    for field, rule in [
        ("position", {"action": "pin", "article_id": "article-1"}),
        ("article_id", {"action": "pin", "article_id": "unknown", "position": 1}),
        ("selector or category or source or tag", {"action": "cap", "article_id": "x", "most": 1}),
        ("factor", {"action": "block", "category": "x", "factor": 2}),
        ("factor", {"action": "boost", "category": "x", "factor": 0.5}),
        ("ends_at", {"action": "block", "category": "x", "ends_at": "2020-01-01"}),
    ]:
        response = api.client.post("/v1/rules", json=rule)
        assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, field)
    assert api.get("/v1/rules") == {"rules": []}
