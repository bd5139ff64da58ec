"""The base of every settings section, and the ranges that settings share."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class SettingsSection(Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable group of settings. An unknown name is an error."""
