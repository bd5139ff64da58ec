"""Training, activating, rolling back and pruning."""

import shutil
import weakref
from dataclasses import replace

import pytest
from msgspec import structs

from indexer.repositories.identities import erase_user
from indexer.repositories.leases import Lease
from newsstand.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    StoreUnavailableError,
    UnsupportedFormatError,
)
from newsstand.models import serialization
from newsstand.models.training_report import PromotionResult
from newsstand.settings import Settings
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.training.options import TrainingOptions
from tests.support.deployments import list_index_names
from tests.support.small_dataset import (
    assert_equals_rebuild,
    build_generation,
    get_feed,
    get_latest_article_ids,
    get_training_result,
    get_user_ids,
    load_serving_cache,
    make_article,
    make_click,
    populate_store,
    run_pending_jobs,
)
from workers.context import AppContext
from workers.jobs import activate, retrain
from workers.jobs.activate import activate_generation, prune_under_lease, roll_back_generation
from workers.jobs.apply_retention import apply_retention
from workers.jobs.retrain import refit_active_blends, retrain_models
from workers.scheduling import TRAINING_LEASE


def get_active_id(context):
    return context.model_registry.get_pointer().generation


def get_stored_ids(context):
    """Return the recorded generation ids, asserting that no orphan files or indices exist."""
    ids = {record.id for record in context.model_registry.list_records()}
    assert {path.name for path in (context.settings.home_directory / "models").iterdir()} == ids
    if url := context.settings.store.url:
        names = list_index_names(url, context.settings.store.prefix)
        assert {name.split("-states-")[1][:-3] for name in names if "-states-" in name} == ids
    return ids


def test_activation_with_new_dimensions_processes_changes_made_during_build(context):
    cache, first_id = load_serving_cache(context), get_active_id(context)
    second_id = build_generation(context, dimensions=24)
    context.store.articles.put_many(
        [make_article("new", 1), make_article(get_latest_article_ids(1)[0], 2)]
    )
    context.store.events.add_many(
        [make_click("ann", "new"), make_click(get_user_ids()[0], "new", age_seconds=9000)]
    )
    assert get_active_id(context) == first_id

    activate_generation(context, second_id)
    assert_equals_rebuild(context)
    assert cache.snapshot.generation.dimensions == 16
    assert len(get_feed(cache, get_user_ids()[1])) == 10, "a stale cache must still serve feeds"
    cache.update()
    assert cache.snapshot.generation.dimensions == 24
    assert len(get_feed(cache, "ann")) == 10


def test_rollback_processes_later_articles_events_and_erasures(context):
    first_id, erased_id = get_active_id(context), get_user_ids()[0]
    activate_generation(context, build_generation(context, dimensions=24))
    context.store.articles.put_many(
        [make_article("new", 1), make_article(get_latest_article_ids(1)[0], 2)]
    )
    context.store.events.add_many(
        [make_click("ann", get_latest_article_ids(1)[0]), make_click(get_user_ids()[1], "new")]
    )
    erase_user(context.store, erased_id)
    run_pending_jobs(context)

    assert roll_back_generation(context) == get_active_id(context) == first_id
    assert_equals_rebuild(context)
    assert context.store.users.load_states(first_id, [erased_id]) == {}
    with pytest.raises(ConflictError, match="No earlier generation"):
        roll_back_generation(context)
    with pytest.raises(NotFoundError):
        activate_generation(context, "unknown")


def test_retraining_prunes_to_retention_limit(context):
    context.settings = context.settings.with_overrides({"retention": {"generations": 2}})
    second_id, third_id = (
        retrain_models(context, TrainingOptions(seed)).published_id for seed in (1, 2)
    )
    assert (get_active_id(context), get_stored_ids(context)) == (third_id, {second_id, third_id})
    assert_equals_rebuild(context)

    roll_back_generation(context)
    assert prune_under_lease(context, keep_count=1) == [third_id]
    assert get_stored_ids(context) == {second_id}
    assert context.store.generations.get_encodings(third_id, get_latest_article_ids(5)) == {}
    assert_equals_rebuild(context)


def test_failed_build_is_pruned_and_keeps_active_generation(context, monkeypatch):
    def fail(*_):
        raise StoreUnavailableError("full")

    first_id = get_active_id(context)
    monkeypatch.setattr(activate, "build_states", fail)
    with pytest.raises(StoreUnavailableError):
        retrain_models(context, TrainingOptions())
    assert (get_active_id(context), get_stored_ids(context)) == (first_id, {first_id})
    assert not Lease(context.store, TRAINING_LEASE).is_held()


def test_incomplete_build_cannot_be_activated_and_is_pruned_when_lease_is_free(context):
    first_id = get_active_id(context)
    context.model_registry.add(
        replace(get_training_result().generation, id="abandoned"), get_training_result().report
    )
    context.store.generations.create("abandoned", 16)
    with pytest.raises(ConflictError, match="never finished"):
        activate_generation(context, "abandoned")
    with Lease(context.store, TRAINING_LEASE):
        apply_retention(context)
        assert get_stored_ids(context) == {first_id, "abandoned"}
    apply_retention(context)
    assert get_stored_ids(context) == {first_id}


def test_concurrent_prune_and_activation_keep_pointer_valid(context, monkeypatch):
    first_id, second_id = get_active_id(context), build_generation(context)
    with monkeypatch.context() as patch:
        patch.setattr(activate, "catch_up", lambda *_: prune_under_lease(context, keep_count=1))
        with pytest.raises(NotFoundError):
            activate_generation(context, second_id)
    assert (get_active_id(context), get_stored_ids(context)) == (first_id, {first_id})
    assert not context.model_registry.retire(first_id)
    assert context.model_registry.get_record(first_id).status == "ready"


def test_promotion_gate_rejects_worse_generation_unless_forced(context, monkeypatch):
    def train_worse(log, settings, options, active_generation, extra_models):
        promotion_result = (
            PromotionResult(500, 0.5, 0.7, is_worse=True) if active_generation else None
        )
        return replace(
            get_training_result(),
            report=structs.replace(get_training_result().report, promotion_result=promotion_result),
        )

    first_id = get_active_id(context)
    monkeypatch.setattr(retrain, "train", train_worse)
    assert retrain_models(context, TrainingOptions()).published_id is None
    assert (get_stored_ids(context), context.model_registry.get_pointer().rejection_count) == (
        {first_id},
        1,
    )
    assert (
        retrain_models(context, TrainingOptions(), force=True).published_id
        == get_active_id(context)
        != first_id
    )
    assert context.model_registry.get_pointer().rejection_count == 0


def test_refit_changes_blends_but_not_user_states(deployment):
    context = AppContext(
        deployment.with_overrides({"blend": {"trees": 5, "groups": ["freshness"]}})
    )
    large_newsroom = Newsroom(NewsroomConfig(readers=600, articles_per_day=60, days=3))
    context.store.articles.put_many(large_newsroom.articles)
    context.store.events.add_many(list(large_newsroom.events()))
    early = replace(get_training_result().generation, id="early", trained_until=0)
    context.model_registry.add(early, get_training_result().report)
    activate.build_derived_data(context, early, {})
    activate_generation(context, "early")
    before = context.store.users.load_states("early", get_user_ids())

    assert all(user.state for user in before.values())
    version = refit_active_blends(context, TrainingOptions(), force=True).published_id
    generation = AppContext(context.settings).model_registry.load_active()
    assert (generation.id, generation.blends.version) == ("early", version)
    assert generation.blends.by_task
    assert context.store.users.load_states("early", get_user_ids()) == before


def test_refit_requires_enough_new_clicks(context):
    with pytest.raises(ConflictError, match="Too few clicks"):
        refit_active_blends(context, TrainingOptions())


def test_retraining_replaces_missing_model_files(context):
    shutil.rmtree(context.settings.home_directory / "models")
    context = AppContext(context.settings)
    assert retrain_models(context, TrainingOptions()).published_id == get_active_id(context)
    assert_equals_rebuild(context)


def test_model_files_can_be_stored_at_fsspec_url(tmp_path):
    settings = Settings(home=str(tmp_path), models_url=f"memory://{tmp_path.name}")
    first_id = get_active_id(context := populate_store(settings))
    activate_generation(context, build_generation(context))
    assert prune_under_lease(context, keep_count=1) == [first_id]
    assert_equals_rebuild(AppContext(settings))
    assert not (tmp_path / "models").exists()
    with pytest.raises(InvalidInputError, match="models_url"):
        AppContext(
            settings.with_overrides({"models_url": "unknown://x"})
        ).model_registry.load_active()


def test_generation_with_newer_format_is_rejected_and_unmodified(context, monkeypatch):
    first_id = get_active_id(context)
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "FORMAT_VERSION", 99)
        newer_id = build_generation(context)
    context, directory = (
        AppContext(context.settings),
        context.settings.home_directory / "models" / newer_id,
    )
    files = {path: path.read_bytes() for path in directory.iterdir()}
    with pytest.raises(UnsupportedFormatError, match="upgrade"):
        activate_generation(context, newer_id)
    assert get_active_id(context) == first_id

    context.model_registry.update_pointer(lambda old: structs.replace(old, generation=newer_id))
    with pytest.raises(UnsupportedFormatError):
        retrain_models(context, TrainingOptions(), force=True)
    assert get_active_id(context) == newer_id
    assert {path: path.read_bytes() for path in directory.iterdir()} == files


def test_retraining_frees_training_result_before_activation(context, monkeypatch):
    references = []

    def train_copy(*_):
        result = replace(get_training_result())
        references.append(weakref.ref(result))
        return result

    def assert_freed(*_):
        assert references.pop()() is None

    monkeypatch.setattr(retrain, "train", train_copy)
    monkeypatch.setattr(activate, "activate_generation", assert_freed)
    retrain_models(context, TrainingOptions(), force=True)
    assert not references
