"""A user's stated preferences, and their limits."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct, field

from newsstand.data.selectors import Selector, SelectorText, parse_selectors
from newsstand.errors import InvalidInputError

MAX_PREFERENCE_SELECTORS = 100
MAX_INTERESTS = 20
MAX_INTEREST_LENGTH = 100
MAX_LIST_CHARACTERS = 10_000
"""The total length of `follow`, and of `mute`. Every request of the user reads them."""

_Selectors = Annotated[list[SelectorText], Meta(max_length=MAX_PREFERENCE_SELECTORS)]
_Interest = Annotated[str, Meta(max_length=MAX_INTEREST_LENGTH, examples=["golf"])]


class Preferences(Struct, frozen=True):
    """What a user follows and mutes, as selectors, and their interests, as free text."""

    follow: tuple[str, ...] = ()
    mute: tuple[str, ...] = ()
    interests: tuple[str, ...] = ()

    def build_mute_filter(self) -> list[Selector]:
        """Return the selectors that every article for this user must match."""
        return [selector.negate() for selector in parse_selectors(self.mute, "mute")]

    def merge(self, other: "Preferences") -> "Preferences":
        """Return the union, within the limits. In a conflict, `other` gives way."""
        follow = [*self.follow, *(text for text in other.follow if text not in self.mute)]
        mute = [*self.mute, *(text for text in other.mute if text not in self.follow)]
        return Preferences(
            _truncate(follow, MAX_PREFERENCE_SELECTORS),
            _truncate(mute, MAX_PREFERENCE_SELECTORS),
            _truncate([*self.interests, *other.interests], MAX_INTERESTS),
        )


NO_PREFERENCES = Preferences()


class PreferencesInput(Struct, forbid_unknown_fields=True):
    """All of a user's preferences. An omitted list becomes empty."""

    follow: _Selectors = field(default_factory=list)
    mute: _Selectors = field(default_factory=list)
    interests: Annotated[list[_Interest], Meta(max_length=MAX_INTERESTS)] = field(
        default_factory=list
    )

    def to_record(self) -> Preferences:
        """Return the preferences without repeated entries, or raise `InvalidInputError`."""
        for name, texts in ("follow", self.follow), ("mute", self.mute):
            if sum(map(len, texts)) > MAX_LIST_CHARACTERS:
                raise InvalidInputError(
                    f"{name}: the selectors may total at most {MAX_LIST_CHARACTERS} characters"
                )
            parse_selectors(texts, name)
        for index, text in enumerate(self.interests):
            if not text.strip():
                raise InvalidInputError(f"interests[{index}]: must not be blank")
        lists = self.follow, self.mute, self.interests
        return Preferences(*(tuple(dict.fromkeys(texts)) for texts in lists))


def _truncate(texts: Iterable[str], max_count: int) -> tuple[str, ...]:
    """Return the first distinct `texts` that fit `max_count` and `MAX_LIST_CHARACTERS`."""
    distinct_texts = list(dict.fromkeys(texts))[:max_count]
    while sum(map(len, distinct_texts)) > MAX_LIST_CHARACTERS:
        distinct_texts.pop()
    return tuple(distinct_texts)
