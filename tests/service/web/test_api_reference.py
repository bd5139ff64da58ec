"""`/docs` in a browser. The `page` fixture fails on a CSP violation or an external request."""

from playwright.sync_api import expect

from tests.support.publisher_site import run_publisher_site
from tests.support.serving import ADMIN_KEY


def test_reference_lists_every_operation_and_sends_a_call_with_a_key(page, tmp_path):
    with run_publisher_site(tmp_path) as site:
        response = page.goto(f"{site.api_url}/docs")
        assert "default-src 'none'" in response.headers["content-security-policy"]
        paths = site.client.get("/openapi.json").json()["paths"]
        expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))

        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").fill(ADMIN_KEY)
        page.get_by_role("button", name="Apply credentials").click()
        page.locator(".btn-done").click()
        operation = page.locator("#operations-Feeds-get_feed")
        operation.locator(".opblock-summary-control").click()
        expect(operation).to_contain_text("missing, invalid, expired or revoked")
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table")).to_contain_text('"strategy": "popular"')
