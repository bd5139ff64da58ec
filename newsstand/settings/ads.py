"""The positions of ad slots in a feed."""

from typing import Annotated

from msgspec import Meta

from newsstand.settings.section import Count, SettingsSection


class AdSettings(SettingsSection, frozen=True):
    """The `[ads]` section."""

    positions: tuple[Count, ...] = ()
    """The positions of ad slots across a feed's pages, from 1, counting the slots themselves."""
    every: Annotated[int, Meta(ge=2)] | None = None
    """After the last of `positions`, further slots repeat at this interval."""

    def has_slot_at(self, position: int) -> bool:
        """Return whether the 1-based `position` is an ad slot."""
        offset = position - max(self.positions, default=0)
        return position in self.positions or bool(
            self.every and offset > 0 and offset % self.every == 0
        )
