"""The request parameters of the list endpoints."""

from collections.abc import Callable
from typing import Annotated, Protocol

from msgspec import Meta, Struct, field

from newsstand.catalogue import Catalogue
from newsstand.data.requests import Filters
from newsstand.data.schemas import MAX_LIST_LENGTH, Id, TextId
from newsstand.data.selectors import BUILT_IN_NAMES, FilterTexts, Selector, parse_selectors
from newsstand.data.surfaces import Surface
from newsstand.errors import InvalidInputError
from service.auth.authenticator import Principal
from service.serving.queries import FeedQuery

MAX_PAGE_SIZE = 100
MAX_RECENT_IDS = 100

ListValue = Annotated[str, Meta(max_length=8000)] | int
Labels = Annotated[
    list[ListValue], Meta(max_length=100, description="Matches any of these values.")
]
ExcludedIds = Annotated[
    list[ListValue], Meta(max_length=MAX_LIST_LENGTH, description="Article ids to exclude.")
]
Consent = Annotated[
    bool, Meta(description="If false, `user_id` is not used and nothing is stored.")
]
RecentIds = Annotated[
    list[ListValue],
    Meta(max_length=MAX_RECENT_IDS, description="Without consent: recently read ids, latest last."),
]
Explain = Annotated[bool, Meta(description="Add `reasons` and `skipped` duplicates.")]


class FilterParameters(Struct, kw_only=True, forbid_unknown_fields=True):
    """The selectors that every route that returns articles accepts."""

    filter: FilterTexts = field(default_factory=list)

    def build_selectors(self, principal: Principal) -> tuple[Selector, ...]:
        """Return the selectors of `filter`, and those that the caller's token fixes."""
        return *parse_selectors(self.filter, "filter"), *principal.selectors


class SelectionParameters(FilterParameters, kw_only=True):
    """The size and filters that all lists and page modules accept."""

    limit: Annotated[
        int, Meta(ge=1, le=MAX_PAGE_SIZE, description="Articles, not counting ads.")
    ] = 20
    category: Labels = field(default_factory=list)
    tag: Labels = field(default_factory=list)
    source: Labels = field(default_factory=list)
    max_age_hours: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    exclude: ExcludedIds = field(default_factory=list)

    def build_filters(self, catalogue: Catalogue, principal: Principal) -> Filters:
        """Return the filters, with `category`, `tag` and `source` as further selectors."""

        def parse_labels(name: str, raw_values: list[ListValue]) -> tuple[str, ...]:
            return _split_values(
                name, raw_values, lambda value: (name, value) in catalogue.label_index
            )

        selectors = [
            Selector(name, values)
            for name in BUILT_IN_NAMES
            if (values := parse_labels(name, getattr(self, name)))
        ]
        return Filters((*selectors, *self.build_selectors(principal)), self.max_age_hours)


class ListParameters(SelectionParameters, kw_only=True):
    """The parameters that all list routes accept."""

    surface: Surface | None = None


class FeedParameters(ListParameters, kw_only=True):
    """The parameters of `/v1/feed`."""

    user_id: Id | None = None
    cursor: (
        Annotated[str, Meta(max_length=4000, description="The last page's `next_cursor`.")] | None
    ) = None
    consent: Consent = True
    recent: RecentIds = field(default_factory=list)
    explain: Explain = False


class RelatedParameters(ListParameters, kw_only=True):
    """The parameters of `/v1/related`."""

    article_id: Id
    user_id: Id | None = None
    consent: Consent = True
    recent: RecentIds = field(default_factory=list)
    explain: Annotated[bool, Meta(description="Add `reasons`.")] = False


class BatchParameters(ListParameters, kw_only=True):
    """The parameters of `/v1/feeds`."""

    user_ids: Annotated[list[Id], Meta(min_length=1, max_length=200)]
    exclude_sent: Annotated[
        bool, Meta(description="Omit the articles and stories of earlier sends on `surface`.")
    ] = False
    send_id: (
        Annotated[
            TextId, Meta(description="Names this send, so that a retry does not exclude its lists.")
        ]
        | None
    ) = None


class RankParameters(FilterParameters, kw_only=True):
    """The parameters of `/v1/rank`."""

    article_ids: Annotated[list[Id], Meta(max_length=MAX_LIST_LENGTH)]
    user_id: Id | None = None
    explain: bool = False
    surface: Surface | None = None


class UserParameters(Protocol):
    """The parameters that identify a user, or without consent describe one."""

    user_id: Id | None
    consent: bool
    recent: list[ListValue]
    explain: bool


def build_user_query(
    parameters: UserParameters, catalogue: Catalogue, principal: Principal
) -> FeedQuery:
    """Return a query with only the fields that concern the user. A token must be that user's."""
    requested_id = "" if parameters.user_id is None else str(parameters.user_id)
    user_id = principal.authorize_user_id(requested_id) if parameters.consent else ""
    if user_id and parameters.recent:
        raise InvalidInputError("recent: requires consent=false; otherwise send reads as events")
    return FeedQuery(
        user_id,
        explain=parameters.explain,
        recent=parse_article_ids("recent", parameters.recent, catalogue)[-MAX_RECENT_IDS:],
        follows_merge=principal.follows_merge,
        token_selectors=principal.selectors,
    )


def parse_article_ids(
    name: str, raw_values: list[ListValue], catalogue: Catalogue
) -> tuple[str, ...]:
    """Return the ids in the parameter `name`, with comma-separated values split."""
    return (
        _split_values(name, raw_values, lambda id: catalogue.find_row(id) is not None)
        if raw_values
        else ()
    )


def _split_values(
    name: str, raw_values: list[ListValue], is_known: Callable[[str], bool]
) -> tuple[str, ...]:
    """Return `raw_values` split at commas, except those that are a known id or label."""
    values: list[str] = []
    for value in map(str, raw_values):
        values += [value] if is_known(value) else filter(None, value.split(","))
        if len(values) > MAX_LIST_LENGTH:
            raise InvalidInputError(f"{name}: at most {MAX_LIST_LENGTH} values are allowed")
    return tuple(values)
