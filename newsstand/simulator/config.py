"""The simulation's parameters."""

import math
import time
from dataclasses import dataclass, field

from newsstand.errors import InvalidInputError
from newsstand.timestamps import DAY

_VALID_RANGES = {
    "seed": (0, math.inf),
    "readers": (1, math.inf),
    "articles_per_day": (1, math.inf),
    "days": (0.01, 3650),
    "visits_per_day": (0.001, 24),
    "synonyms": (0, 1),
    "order_effects": (0, 10),
    "drift": (0, 10),
    "retelling": (0, 0.9),
    "position_bias": (0, 10),
}


@dataclass(frozen=True, kw_only=True)
class NewsroomConfig:
    """The parameters that fully determine a simulation."""

    seed: int = 0
    """Together with `end`, determines every article and event."""
    readers: int = 500
    """The number of simulated users."""
    articles_per_day: int = 190
    """Publishing starts one day before the log, so that the first visit gets a full page."""
    days: float = 7
    """The duration of the log."""
    end: float = field(default_factory=lambda: float(int(time.time())))
    """The end of the log, in epoch seconds. Defaults to the current time."""
    visits_per_day: float = 2.75
    """The mean over users. The distribution is log-normal, so most users are below it."""
    synonyms: float = 1.0
    """The probability of sampling a synonym for a phrase. At 0, all sources use the same words."""
    order_effects: float = 1.0
    """The weight of the boost that recent reads give to their successor topics."""
    drift: float = 0.05
    """The rate at which preferences decay and are resampled, per day."""
    retelling: float = 0.4
    """The probability that one more source publishes a near-duplicate of a story."""
    position_bias: float = 0.4
    """The item at rank r is examined with probability r ** -position_bias."""
    id_prefix: str = ""
    """The prefix of every id, so that two simulations can share a store."""

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _VALID_RANGES.items():
            if not minimum <= getattr(self, name) <= maximum:
                valid_range = (
                    f">= {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
                )
                raise InvalidInputError(
                    f"{name}: expected a number {valid_range}, got {getattr(self, name)}"
                )

    @property
    def start(self) -> float:
        """The start of the log, in epoch seconds."""
        return self.end - self.days * DAY
