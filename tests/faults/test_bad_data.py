"""A corrupt model file, and a record that makes the encoder fail."""

import pytest

from indexer.repositories.job_state import DEAD_LETTERS
from tests.support.deployments import cluster_only_in_soaks
from tests.support.load_generator import LoadGenerator
from tests.support.processes import make_patched_environment, run_command, run_deployment

# No valid record is known to break the encoder, so this patch is applied in every process.
ENCODER_PATCH = """
from newsstand.models.generation import Generation

encode = Generation.encode_articles


def encode_or_raise(self, articles):
    if any(article.title == "poison" for article in articles):
        raise ValueError("injected encoder failure")
    return encode(self, articles)


Generation.encode_articles = encode_or_raise
"""


@cluster_only_in_soaks
@pytest.mark.expect_logged_error("is damaged")
def test_corrupt_model_is_never_served_and_is_replaced(context):
    corrupt_id = context.model_registry.load_active().id
    model_path = context.settings.home_directory / "models" / corrupt_id / "models.safetensors"
    content = bytearray(model_path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    model_path.write_bytes(content)

    with run_deployment(context) as running:
        with LoadGenerator(running) as load:
            load.wait_for_strategy("personal")
        assert "is damaged" in running.api.output
        assert corrupt_id not in load.generation_ids
        assert (load.rejected_write_count, load.connection_error_count) == (0, 0)
        load.assert_nothing_lost()


@pytest.mark.expect_logged_error("injected encoder failure")
def test_poison_article_is_dead_lettered_and_reported_without_blocking(context, tmp_path):
    with run_deployment(
        context, environment=make_patched_environment(tmp_path, ENCODER_PATCH)
    ) as running:

        def post_record(kind, **record):
            running.api.client.post(f"/v1/{kind}", json=record).raise_for_status()

        with LoadGenerator(running) as load:
            post_record("articles", id="bad", title="poison")
            post_record("events", type="click", user_id="visitor-0", article_id="bad")
            load.wait_for_requests()
            load.wait_until_processed()
            assert [entry.name for entry in DEAD_LETTERS.get_many(context.store).values()] == [
                "bad"
            ]
            assert "article 'bad' is set aside" in run_command(context.settings, "doctor")
            post_record("articles", id="bad", title="Harbour reopens")
            load.wait_until(lambda: not DEAD_LETTERS.get_many(context.store))
        load.assert_uninterrupted()
        load.assert_nothing_lost()
