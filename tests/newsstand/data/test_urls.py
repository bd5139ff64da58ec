import pytest

from newsstand.data.urls import get_url_key

URL = "https://valley.example/café?id=7&edition=north"


@pytest.mark.parametrize(
    "url",
    [
        f"{URL}&utm_source=newsletter&UTM_Medium=&fbclid=x1#comments",
        f"{URL}&amp;mc_eid=1&ref=homepage",
        "http://www.Valley.example:80/caf%C3%A9/?edition=north&gclid=1&id=7",
    ],
)
def test_spellings_of_one_page_have_one_key(url):
    assert get_url_key(url) == get_url_key(URL)


@pytest.mark.parametrize(
    "url",
    [
        URL.replace("7", "8"),
        URL.replace("id=7&", ""),
        URL.replace("valley", "sport.valley"),
        URL.replace("café", "Café"),
        f"{URL}&ref=4711",
        f"{URL}#/story/2",
    ],
)
def test_other_pages_have_other_keys(url):
    assert get_url_key(url) != get_url_key(URL)
