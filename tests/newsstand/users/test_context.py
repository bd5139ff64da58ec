from newsstand.models.generation import Generation
from newsstand.timestamps import DAY
from newsstand.users.context import UserContext
from tests.support.catalogues import (
    NOW,
    make_event,
)


def test_read_before_history_start_is_excluded_but_not_counted():
    generation = Generation(history_start=NOW - DAY)
    history = [make_event("view", "old", age=2 * DAY), make_event("view", "new")]
    profile = UserContext.from_store(generation, None, history).profile
    assert (profile.read_count, len(profile.read_times)) == (1, 2)
