import pytest
from hypothesis import given, strategies
from selectolax.lexbor import LexborHTMLParser

from newsstand.data import plain_text
from newsstand.data.plain_text import strip_html, to_plain_text
from newsstand.data.schemas import ArticleInput
from newsstand.errors import InvalidInputError


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("Mill &#8211; it&rsquo;s <em>open</em>", "Mill – it’s open"),
        ("<p>One</p>\n<p>two [&hellip;]</p>", "One two […]"),
        ("One<br>two", "One two"),
        ("<p>Cut off at a < b", "Cut off at a < b"),
        ("&lt;p&gt;Salt &amp;amp; pepper&lt;/p&gt;", "Salt & pepper"),
        ("The &lt;video&gt; element", "The <video> element"),
        ("<img src=x onerror=alert(1)>Photo<script>x()</script>", "Photo"),
        ("<!-- wp:paragraph -->Text", "Text"),
        ('[row][cell size="1/2"]He left [sic][/cell][/row]', "He left [sic]"),
        ("[et_pb_row _version=&#8221;4&#8243;]Text[et_pb_text label=&#8221;Te", "Text"),
        ("[gallery ids=1,2] Text [embed]https://video.example/1[/embed]", "Text"),
    ],
)
def test_titles_and_summaries_are_stored_as_plain_text(markup, expected):
    article = ArticleInput("a", markup, markup, markup).to_record(0)
    assert (article.title, article.summary, article.body) == (expected, expected, markup)


@pytest.mark.parametrize(
    "text",
    [
        "a < b, and x<y but y>z",
        "AT&T, R&notes; and ?a=1&copy=2",
        "Why <canvas> and List<T> matter <3",
        "Write to <desk@news.example>",
        "[Updated] They was [sic] here [video] [1] [n=30] [the mayor] [user_name]",
        "Two  spaces &\na line break",
    ],
)
def test_text_without_markup_is_unchanged(text):
    assert to_plain_text(text) == text


@given(
    strategies.lists(
        strategies.sampled_from(
            ["<b>", "</b>", "&lt;", "&gt;", "&amp;", "lt;", "/", "b", " ", "[b]", "[/b]", "[", "]"]
        )
    )
)
def test_conversion_is_idempotent(parts):
    text = to_plain_text("".join(parts))
    assert to_plain_text(text) == text


def test_title_that_is_only_markup_is_rejected():
    with pytest.raises(InvalidInputError, match="title: "):
        ArticleInput("a", "<p></p>").to_record(0)


def test_markup_is_truncated_at_the_tag_limit():
    words = strip_html("<p>lead</p>" + "<b>x " * 10_000 + "tail").split()
    assert words[0] == "lead"
    assert "tail" not in words


@pytest.mark.parametrize(
    "template", ["<p {}>", "<p x='>' {}>", "<p ' {}>", "<p x=<b {}>", "<p --> {}>", "</p {}>"]
)
def test_attributes_never_reach_the_parser(template, monkeypatch):
    documents = []

    def parse_and_record(markup):
        documents.append(LexborHTMLParser(markup))
        return LexborHTMLParser(markup)

    monkeypatch.setattr(plain_text, "LexborHTMLParser", parse_and_record)
    attributes = " ".join(f"a{index}" for index in range(100))
    words = strip_html(f"lead <br>{template.format(attributes)} tail").split()
    assert (words[0], words[-1]) == ("lead", "tail")
    assert not any(node.attributes for node in documents[0].css("*"))


@pytest.mark.parametrize(
    "markup",
    [
        "<p class=x>one <a title='a > b' href=\"<\">two</a></p>",
        "one<script>if (a<b) alert('x')</script><p>two",
        "one <!-- <a href --> two <!-- <b--> ",
    ],
)
def test_removing_attributes_preserves_the_text(markup):
    assert strip_html(markup).split() == ["one", "two"]
