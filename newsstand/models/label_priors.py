"""How often the average user reads each category, tag and attribute value."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from newsstand.data.records import Article
from newsstand.data.selectors import get_attribute_values

MAX_AFFINITY_ATTRIBUTES = 4

_MAX_LABELS = 2000
_PRIOR_READS = 20
"""Added to every label's count, which keeps the lift of a rare label finite."""


class LabelPriors(Struct, frozen=True):
    """The fraction of all reads that have a label. The field names are stored keys."""

    categories: dict[str, float] = field(default_factory=dict)
    tags: dict[str, float] = field(default_factory=dict)
    rare_label: float = 0.01
    """The prior of any other label."""
    attributes: dict[str, dict[str, float]] = field(default_factory=dict)
    """By name and value, for the attributes that predict reads. The order is that of features."""

    @classmethod
    def from_reads(
        cls, articles: Sequence[Article], attribute_names: Iterable[str] = ()
    ) -> "LabelPriors":
        """Return the priors of `articles`, which has an article once for each of its reads."""
        total = len(articles) + _PRIOR_READS

        def compute_priors(labels: Iterable[str]) -> dict[str, float]:
            counts = Counter(labels).most_common(_MAX_LABELS)
            return {label: (count + _PRIOR_READS) / total for label, count in counts}

        return cls(
            compute_priors(article.category for article in articles),
            compute_priors(tag for article in articles for tag in article.tags),
            _PRIOR_READS / total,
            {
                name: compute_priors(
                    value for article in articles for value in get_attribute_values(article, name)
                )
                for name in attribute_names
            },
        )
