"""How established each user is, from their earlier visits. New ids cost nothing to create."""

from collections.abc import Callable, Iterable

import numpy as np

from newsstand.counters.hash_table import HashTable, find_slot
from newsstand.data.records import Event
from newsstand.numeric.arrays import BoolArray, FloatArray, IntArray, StructuredArray
from newsstand.numeric.jit import jit_compile
from newsstand.timestamps import HOUR

MAX_TRUST = 2
"""A user's trust is their number of earlier visits, up to this."""
MAX_USERS = 2_000_000
"""If more than this many have a visit within `_MAX_VISIT_AGE`, only the latest are retained."""

EventScan = Callable[[float, float], Iterable[Event]]
"""Returns the whole site's events with `since <= time < until`, given (since, until)."""

_PERIOD_SECONDS = 2 * HOUR
"""A visit is a period in which a user has any event."""
# In periods. The previous period does not count, so backdating with a user token earns no trust,
# and an event that arrives up to one period late changes the trust of no other event.
_MIN_VISIT_AGE, _MAX_VISIT_AGE = 2, 60
_MIN_SITE_VISITS = 20
"""A site with fewer earlier visits has no established users, so all users have `MAX_TRUST`."""

_MASK_BITS = 64
_USER_DTYPE = np.dtype([("key", "u8"), ("time", "i4"), ("visit_mask", "u8")])
"""`time` is the latest period. Bit n of `visit_mask` is set for a visit n periods before it."""
_PERIOD_DTYPE = np.dtype([("period", "i4"), ("visit_count", "i8")])


class UserTrustTable(HashTable):
    """The recent visits of each user, and their totals by period.

    A table of one partition of the users needs `scan_events`. It is called only while the
    partition has too few visits to show that the site is not new.
    """

    def __init__(self, scan_events: EventScan | None = None) -> None:
        super().__init__(_USER_DTYPE, _MASK_BITS, MAX_USERS)
        self.periods: StructuredArray = np.zeros(_MASK_BITS, _PERIOD_DTYPE)
        self._scan_events, self._established_periods = scan_events, set[int]()

    def record_visits(self, user_hashes: IntArray, times: FloatArray) -> IntArray:
        """Record each event's visit, and return its user's trust at its time, shape (n,)."""
        periods = (times // _PERIOD_SECONDS).astype(np.int64)
        self.reserve(periods)
        trusts, is_new_site, added_count = _record_visits(
            self.slots, self.periods, user_hashes, periods
        )
        self.count += added_count
        if self._scan_events:
            for period in sorted(set(periods[is_new_site].tolist())):
                if period not in self._established_periods:
                    self._established_periods.update(_scan_visits(self._scan_events, period))
            is_new_site &= ~np.isin(periods, list(self._established_periods))
        trusts[is_new_site] = MAX_TRUST
        return trusts

    def get_user_records(self, now: float) -> StructuredArray:
        """Return the records of the users whose visits may still count at the timestamp `now`."""
        return self.get_records(now // _PERIOD_SECONDS)

    def remove_user(self, user_hash: int, until: float) -> None:
        """Delete the user's visits up to the one at the timestamp `until`."""
        slots = self.find_slots(np.array([user_hash | 1], np.uint64))
        user = self.slots[slots[0]]
        later_period_count = int(user["time"] - until // _PERIOD_SECONDS)
        if later_period_count > 0:
            user["visit_mask"] &= np.uint64(2 ** min(later_period_count, _MASK_BITS) - 1)
        elif user["key"]:
            self.delete(slots)


def _scan_visits(scan_events: EventScan, period: int) -> range:
    """Return `period` and those around it that have the same earlier visits, if they suffice."""
    first_period, end_period = period - _MAX_VISIT_AGE, period - _MIN_VISIT_AGE + 1
    visits = set()
    for event in scan_events(first_period * _PERIOD_SECONDS, end_period * _PERIOD_SECONDS):
        visits.add((int(event.time // _PERIOD_SECONDS), event.user_id))
        if len(visits) >= _MIN_SITE_VISITS:
            return range(max(visits)[0] + _MIN_VISIT_AGE, min(visits)[0] + _MAX_VISIT_AGE + 1)
    return range(0)


@jit_compile(nogil=True)
def _record_visits(
    users: StructuredArray, totals: StructuredArray, user_hashes: IntArray, periods: IntArray
) -> tuple[IntArray, BoolArray, int]:
    """Return each event's trust, whether `totals` show a new site then, and the new users."""
    trusts, is_new_site = np.zeros(len(periods), np.uint8), np.zeros(len(periods), np.bool_)
    added_count, one = 0, np.uint64(1)
    for index, period in enumerate(periods):
        key = user_hashes[index] | one
        user = users[find_slot(users, key)]
        if user.key == 0:
            user.key, user.time, added_count = key, period, added_count + 1
        if period > user.time:
            shift = period - user.time
            is_stale = shift >= _MASK_BITS
            user.visit_mask = np.uint64(0) if is_stale else user.visit_mask << np.uint64(shift)
            user.time = period
        offset = user.time - period
        if offset < _MASK_BITS and not user.visit_mask >> np.uint64(offset) & one:
            user.visit_mask |= one << np.uint64(offset)
            total = totals[period % _MASK_BITS]
            if total.period < period:
                total.period, total.visit_count = period, 0
            total.visit_count += total.period == period

        user_visit_count = site_visit_count = 0
        for age in range(_MIN_VISIT_AGE, _MAX_VISIT_AGE + 1):
            if offset + age < _MASK_BITS and user.visit_mask >> np.uint64(offset + age) & one:
                user_visit_count += 1
            total = totals[(period - age) % _MASK_BITS]
            if total.period == period - age:
                site_visit_count += total.visit_count
        is_new_site[index] = site_visit_count < _MIN_SITE_VISITS
        trusts[index] = min(user_visit_count, MAX_TRUST)
    return trusts, is_new_site, added_count
