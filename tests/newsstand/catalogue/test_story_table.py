import random

import numpy as np
import pytest

from newsstand.data.records import StoryLinks, hash_article_id
from newsstand.models.generation import Generation
from tests.support.catalogues import NOW, build_catalogue, make_article


@pytest.mark.parametrize("seed", range(5))
def test_story_lists_follow_updates_withdrawals_and_moves(seed):
    rng, catalogue, current_articles = random.Random(seed), build_catalogue([]), {}
    for _ in range(40):
        batch = [
            make_article(
                str(rng.randrange(25)),
                age=rng.randrange(-3, 8),
                withdrawn=rng.random() < 0.2,
                story_links=StoryLinks(rng.choice("xyz"), "text", is_retelling=rng.random() < 0.5),
            )
            for _ in range(rng.randint(1, 4))
        ]
        catalogue.add([(item, Generation().make_placeholder_encoding(item)) for item in batch])
        current_articles |= {article.id: article for article in batch}

        story_id = batch[-1].effective_story_id
        expected = [
            article
            for article in current_articles.values()
            if article.effective_story_id == story_id
            and not article.withdrawn
            and article.published_at < NOW
        ]
        expected.sort(key=lambda item: (item.published_at, hash_article_id(item.id)), reverse=True)
        rows = catalogue.stories.get_latest_rows(story_id, NOW, 4)
        assert [catalogue.articles[row] for row in rows] == expected[:4]
        coverage = catalogue.stories.count_coverage(np.array([len(catalogue) - 1]), NOW)
        assert coverage == 1 + sum(article.story_links.is_retelling for article in expected)
    assert catalogue.stories.get_latest_rows("unknown", NOW, 4) == []
