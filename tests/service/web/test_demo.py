"""`newsstand demo`, end to end in a subprocess and a browser."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect
from werkzeug.wrappers import Response

from tests.support.failure_guard import watch_log
from tests.support.publisher_site import serve_wsgi
from tests.support.serving import wait_until
from tests.support.trained_dataset import get_newsroom

COMMAND = [sys.executable, "-m", "service.cli", "demo"]


@contextmanager
def run_demo(directory, *options):
    """Yield the URL and the output. Assert that NEWSSTAND_HOME is unused and no files remain."""
    home, temporary_directory, log_path = (
        directory / "home",
        directory / "scratch",
        directory / "log",
    )
    temporary_directory.mkdir()
    overrides = {
        "NEWSSTAND_HOME": home,
        "NEWSSTAND_STORE_URL": "not-a-store",
        "TMPDIR": temporary_directory,
    }
    with log_path.open("w") as output:
        process = subprocess.Popen(
            [*COMMAND, "--port", "0", *options],
            env=os.environ | overrides,
            stdout=output,
            stderr=output,
        )
    with watch_log(log_path):
        try:
            wait_until(
                lambda: "Listening" in log_path.read_text() or process.poll() is not None, 400
            )
            assert process.poll() is None, log_path.read_text()
            yield re.search(r"Front page +(\S+)", log_path.read_text())[1], log_path.read_text()
        finally:
            process.terminate()
            process.wait(60)
    assert "Traceback" not in log_path.read_text()
    assert not home.exists()
    assert not list(temporary_directory.glob("newsstand-*"))


@pytest.fixture(scope="module")
def simulated_demo(tmp_path_factory):
    with run_demo(tmp_path_factory.mktemp("demo")) as url_and_output:
        yield url_and_output


def read_article(page, card):
    article_id, title = card.get_attribute("data-id"), card.locator(".ns-title").inner_text()
    card.locator(".ns-title").click()
    expect(page.locator("#story-title")).to_have_text(title)
    expect(page.locator("#story-title")).to_be_in_viewport()
    page.get_by_role("button", name="Back to the front page").click()
    expect(page.locator("#reads li").first).to_have_text(title)
    expect(page.locator(f"[data-id='{article_id}']:not(.read)")).to_have_count(0)


def test_demo_prints_two_distinct_feeds_and_simulation_notice(simulated_demo):
    _, output = simulated_demo
    _, first, second = re.split(r"reader-\d+: personal feed", output)
    assert first[:400] != second[:400]
    assert "duplicate of:" in first
    assert "All of this data is simulated" in output


@pytest.mark.parametrize(("width", "category"), [(1200, "Food"), (360, "Science")])
def test_reads_increase_category_count_on_front_page(simulated_demo, page, width, category):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(simulated_demo[0])
    expect(page.locator(".ns-top .ns-item")).to_have_count(3)
    expect(page.locator(".ns-ad").first).to_have_text("Advertisement")
    assert page.evaluate("document.documentElement.scrollWidth") == width

    def count_on_first_page():
        labels = page.locator("#feed .ns-personal .ns-labels").all_inner_texts()
        return sum(category in label.split(" · ") for label in labels[:12])

    def scroll_and_count_cards():
        page.mouse.wheel(0, 400)
        return cards.count()

    initial_count = count_on_first_page()
    cards = page.locator("#feed .ns-item:not(.read)").filter(has_text=re.compile(f"^{category} ·"))
    for _ in range(3):
        wait_until(scroll_and_count_cards)
        read_article(page, cards.first)
    assert count_on_first_page() >= max(initial_count + 1, 4)
    page.reload()
    expect(page.locator("#reads li")).to_have_count(3)


def test_back_closes_the_article_and_keeps_the_position(simulated_demo, page):
    page.goto(simulated_demo[0])
    cards = page.locator("#feed .ns-item")
    wait_until(lambda: page.mouse.wheel(0, 2000) or cards.count() > 50)
    card = page.locator(f"#feed [data-id='{cards.nth(45).get_attribute('data-id')}']")
    card.scroll_into_view_if_needed()
    card.locator(".ns-title").dblclick()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator("#reads li")).to_have_count(1)
    expect(card).to_be_in_viewport()

    page.evaluate("location.href = '/healthz'")
    page.wait_for_url("**/healthz")
    page.go_back()
    expect(card).to_be_in_viewport()


def test_console_shows_running_experiment(simulated_demo, page):
    page.goto(simulated_demo[0])
    page.get_by_text("Open the console").click()
    expect(page.locator(".banner")).to_contain_text("simulated")
    page.get_by_role("link", name="running").click()
    expect(page.get_by_role("row", name="CTR").first).to_contain_text("% to ")


def test_untrusted_host_header_is_rejected(simulated_demo):
    response = httpx.get(f"{simulated_demo[0]}/demo/console", headers={"Host": "news.example"})
    assert response.status_code == 400


def test_demo_serves_an_old_feed_from_a_url_and_opens_long_articles_at_the_top(tmp_path, page):
    articles = get_newsroom().articles[-40:]
    items = [
        {"id": article.id, "title": article.title, "url": article.url}
        | {"summary": " ".join([article.summary] * 30)}
        | {"date_published": f"2020-05-{1 + index // 20:02}T{index % 20:02}:00:00Z"}
        for index, article in enumerate(articles)
    ]
    feed = {"version": "https://jsonfeed.org/version/1.1", "title": "Herald", "items": items}
    with (
        serve_wsgi(Response(json.dumps(feed), mimetype="application/feed+json")) as feed_url,
        run_demo(tmp_path, "--feed", f"{feed_url}/feed.json") as (url, output),
    ):
        assert "40 real headlines" in output
        page.goto(url)
        card = page.locator(".ns-personal .ns-item").first
        assert card.locator(".ns-title").inner_text() in [article.title for article in articles]
        read_article(page, card)
        page.goto(f"{url}demo/console")
        page.get_by_role("link", name="running").click()
        expect(page.get_by_role("row", name="CTR").first).to_contain_text("%")


def test_port_in_use_and_missing_feed_print_one_line_errors(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for options, expected_message in (
            (["--port", str(listener.getsockname()[1])], "choose another --port"),
            (["--port", "0", "--feed", tmp_path / "none.xml"], "none.xml"),
        ):
            result = subprocess.run([*COMMAND, *options], capture_output=True, text=True)
            assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
            assert expected_message in result.stderr
