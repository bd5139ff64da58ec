"""Any sequence of writes, tasks and activations leaves the store equal to a reference model."""

import tempfile
import time
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from indexer.repositories.identities import erase_user, ingest_events, merge_user
from newsstand.errors import ConflictError
from newsstand.settings import Settings
from newsstand.timestamps import HOUR
from tests.support.deployments import create_cluster_settings
from tests.support.small_dataset import (
    assert_equals_rebuild,
    build_generation,
    get_feed,
    get_newsroom,
    load_serving_cache,
    make_article,
    make_click,
    run_pending_jobs,
)
from workers.context import AppContext
from workers.jobs.activate import activate_generation, roll_back_generation
from workers.jobs.encode_articles import encode_articles
from workers.jobs.update_users import update_users

USER_IDS = ["ann", "bob", "guest"]
ARTICLE_IDS = ["a", "b", "c", "d"]
user_ids, article_ids = st.sampled_from(USER_IDS), st.sampled_from(ARTICLE_IDS)
text_indices = st.integers(0, 99)


class StoreStateMachine(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.stack = ExitStack()
        home = self.stack.enter_context(tempfile.TemporaryDirectory())
        store_settings = (
            self.stack.enter_context(create_cluster_settings(home, url)) if url else Settings(home)
        )
        self.context = AppContext(
            store_settings.with_overrides({"feed": {"duplicate_threshold": 1}})
        )
        self.store, self.serving_cache = self.context.store, load_serving_cache(self.context)

        self.titles, self.withdrawn = {}, set()
        self.sent_events, self.owner_by_event = [], {}
        self.accounts, self.erased_at = {}, {}
        self.generations = []

    def teardown(self):
        with self.stack:
            self.process_changes()

    @initialize(is_trained=st.sampled_from([True, True, False]))
    def seed_store(self, is_trained):
        self.publish_article("a", 0)
        self.send_clicks([("ann", "a", HOUR), ("guest", "b", 0)])
        if is_trained:
            self.activate_new_generation(16)

    @rule(id=article_ids, text_index=text_indices)
    def publish_article(self, id, text_index):
        self.store.articles.put_many([make_article(id, text_index)])
        self.titles[id] = get_newsroom().articles[text_index].title

    @rule(data=st.data(), text_index=text_indices)
    def update_article(self, data, text_index):
        self.publish_article(data.draw(st.sampled_from(sorted(self.titles))), text_index)

    @rule(id=article_ids, is_withdrawn=st.booleans())
    def withdraw_or_restore(self, id, is_withdrawn):
        assert self.store.articles.set_withdrawn(id, is_withdrawn) == (id in self.titles)
        if id in self.titles:
            (self.withdrawn.add if is_withdrawn else self.withdrawn.discard)(id)

    @rule(
        clicks=st.lists(
            st.tuples(user_ids, article_ids, st.sampled_from([0, 60, HOUR])), min_size=1, max_size=4
        )
    )
    def send_clicks(self, clicks):
        for event in (make_click(*click) for click in clicks):
            self.sent_events.append(event)
            self.ingest_event(event)

    @rule(data=st.data())
    def resend_event(self, data):
        self.ingest_event(data.draw(st.sampled_from(self.sent_events)))

    def ingest_event(self, event):
        ingest_events(self.store, [event])
        if event.time > self.erased_at.get(event.user_id, 0):
            self.owner_by_event.setdefault(event, self.resolve_account(event.user_id))

    @rule(guest_id=user_ids, user_id=user_ids)
    def merge_guest(self, guest_id, user_id):
        account = self.resolve_account(user_id)
        is_conflict = (
            guest_id in self.accounts.values() or self.accounts.get(guest_id, account) != account
        )
        if account != guest_id and is_conflict:
            with pytest.raises(ConflictError):
                merge_user(self.store, guest_id, user_id)
            return
        merge_user(self.store, guest_id, user_id)
        if account != guest_id:
            self.accounts[guest_id] = account
            self.owner_by_event = {
                event: account if owner == guest_id else owner
                for event, owner in self.owner_by_event.items()
            }

    @rule(user_id=user_ids)
    def erase_account(self, user_id):
        account = self.resolve_account(user_id)
        erase_user(self.store, user_id)
        for name in [name for name in USER_IDS if self.resolve_account(name) == account]:
            self.erased_at[name] = time.time()
            self.accounts.pop(name, None)
        self.owner_by_event = {
            event: owner for event, owner in self.owner_by_event.items() if owner != account
        }
        for generation in self.generations:
            assert self.store.users.load_states(generation, [account]) == {}

    @rule(dimensions=st.sampled_from([16, 24]))
    def activate_new_generation(self, dimensions):
        self.generations.append(build_generation(self.context, dimensions=dimensions))
        activate_generation(self.context, self.generations[-1])
        assert_equals_rebuild(self.context)

    @precondition(lambda self: len(self.generations) > 1)
    @rule()
    def roll_back(self):
        self.generations.pop()
        assert roll_back_generation(self.context) == self.generations[-1]
        assert_equals_rebuild(self.context)

    @rule(user_id=user_ids)
    def run_user_task(self, user_id):
        update_users(self.store, self.context.model_registry.load_active(), [user_id])

    @rule(id=article_ids)
    def run_article_task(self, id):
        encode_articles(self.store, self.context.model_registry.load_active(), [id])

    @rule()
    def process_changes(self):
        run_pending_jobs(self.context)
        assert_equals_rebuild(self.context)

    @invariant()
    def check_records_equal_model(self):
        stored = self.store.articles.get_many(ARTICLE_IDS)
        assert {id: article.title for id, article in stored.items()} == self.titles
        assert {id for id, article in stored.items() if article.withdrawn} == self.withdrawn
        logged = sorted((event.id, event.user_id) for event in self.store.events.scan())
        assert logged == sorted((event.id, owner) for event, owner in self.owner_by_event.items())

    @invariant()
    def check_feeds_contain_live_unread_articles(self):
        self.serving_cache.update()
        assert self.serving_cache.snapshot.generation.id == (self.generations or ["untrained"])[-1]
        for user_id in USER_IDS:
            read_ids = {
                event.article_ids[0]
                for event, owner in self.owner_by_event.items()
                if owner == user_id
            }
            assert (
                set(get_feed(self.serving_cache, user_id))
                == set(self.titles) - self.withdrawn - read_ids
            )

    def resolve_account(self, user_id):
        return self.accounts.get(user_id, user_id)


@pytest.mark.parametrize("example_multiplier", [1, pytest.param(15, marks=pytest.mark.soak)])
def test_store_matches_reference_model(deployment, example_multiplier):
    url = deployment.store.url
    run_state_machine_as_test(
        lambda: StoreStateMachine(url),
        settings=settings(
            max_examples=(6 if url else 30) * example_multiplier,
            stateful_step_count=30,
            phases=[Phase.generate] if url else list(Phase),
            suppress_health_check=list(HealthCheck),
        ),
    )
