"""The export of all data stored about one user."""

from typing import Any

import msgspec
from msgspec import Struct

from indexer.repositories.identities import Identity, get_identities, resolve_user_id
from indexer.repositories.model_registry import ModelRegistry
from newsstand.data.preferences import Preferences
from newsstand.data.schemas import serialize_event
from newsstand.errors import NotFoundError
from newsstand.models.generation import UNTRAINED_GENERATION_ID
from newsstand.timestamps import format_time
from newsstand.users.state import unpack_state


class UserStateExport(Struct):
    """A user's state in one generation. `memories` are the models' hidden states, in Base64."""

    read_count: int = msgspec.field(name="browses")
    categories: dict[str, int]
    tags: dict[str, int]
    sources: dict[str, int]
    attributes: dict[str, dict[str, int]]
    hidden_states: dict[str, bytes] = msgspec.field(name="memories")


class UserExport(Struct):
    """A user's merged ids, events, lists, preferences and state in each generation."""

    user_id: str
    merged_ids: tuple[str, ...]
    events: list[dict[str, Any]]
    served: list[dict[str, Any]]
    generations: dict[str, UserStateExport]
    preferences: Preferences


def export_user(model_registry: ModelRegistry, user_id: str) -> UserExport:
    """Return the data of `user_id`, or of the account that it was merged into."""
    store = model_registry.store
    account_id = resolve_user_id(store, user_id)
    identity = get_identities(store, [account_id]).get(account_id, Identity())
    export = UserExport(
        account_id,
        identity.aliases,
        [
            serialize_event(event)
            for event in store.events.get_by_user([account_id]).get(account_id, ())
        ],
        [
            msgspec.to_builtins(served) | {"time": format_time(served.time)}
            for log in (store.served_lists, store.sends)
            for served in log.get_by_users([account_id])
        ],
        {},
        identity.preferences,
    )
    for generation_id in (
        UNTRAINED_GENERATION_ID,
        *(record.id for record in model_registry.list_records()),
    ):
        stored = store.users.load_states(generation_id, [account_id]).get(account_id)
        if stored and stored.state:
            state = unpack_state(stored.state)
            profile = state.profile
            export.generations[generation_id] = UserStateExport(
                profile.read_count,
                profile.category_affinities,
                profile.tag_affinities,
                profile.source_affinities,
                profile.attribute_affinities,
                state.hidden_states,
            )
    has_identity = identity.aliases or identity.preferences_set_at
    if not (has_identity or export.events or export.served or export.generations):
        raise NotFoundError("No data is stored for that user")
    return export
