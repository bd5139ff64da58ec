import pytest

from newsstand.data.records import Article
from newsstand.models.encoding import compute_content_hash
from newsstand.text.tokenization import TokenizedArticle, tokenize
from newsstand.text.vocabulary import Vocabulary


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ærø får ny færge – på søndag!", ["ærø", "får", "ny", "færge", "på", "søndag"]),
        ("The mayor’s 3.5% PLAN", ["the", "mayor's", "3.5", "plan"]),
        ("東京で新しい電話", ["東京", "で", "新しい", "電話"]),
        ("ＡＢＣ　ｶﾒﾗ", ["abc", "カメラ"]),
        ("pa\u030a", ["på"]),
        (" … ", []),
    ],
)
def test_tokenize_handles_multiple_scripts(text, expected):
    assert tokenize(text) == expected


def test_html_is_stripped_from_bodies():
    body = "<p>Fish &amp; <b>c</b>hips</p><p>today</p><script>track()</script><style>p{}</style>"
    assert TokenizedArticle.from_article(Article("a", "Lunch", body=body)).text_tokens == [
        "lunch",
        "fish",
        "chips",
        "today",
    ]


def test_bare_less_than_sign_is_not_parsed_as_tag():
    assert TokenizedArticle.from_article(Article("a", "Sums", summary="one < two")).body == [
        "one",
        "two",
    ]


def test_vocabulary_keeps_words_with_highest_document_frequency():
    vocabulary = Vocabulary.fit(
        [["rain", "rain", "rain", "town"], ["town", "bus"], ["town", "bus"]], 2
    )
    assert vocabulary.words == ["town", "bus"]
    assert vocabulary.get_indices(["bus", "snow", "town", "bus"]).tolist() == [0, 1]


def test_content_hash_depends_only_on_model_inputs():
    assert compute_content_hash(Article("a", "One")) == compute_content_hash(
        Article("a", "One", url="u", withdrawn=True)
    )
    assert compute_content_hash(Article("a", "One")) != compute_content_hash(
        Article("a", "One", category="sport")
    )


def test_shortcodes_are_not_tokenized():
    article = Article("a", "Mill", body='[row width="full"][col]Flour [sic] prices[/col][/row]')
    assert TokenizedArticle.from_article(article).body == ["flour", "sic", "prices"]
