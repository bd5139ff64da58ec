import subprocess
import sys

import numpy as np
import pytest

from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article
from newsstand.models.serialization import dump_models, load_models
from newsstand.models.topics import normalize_rows
from newsstand.retrieval.text_search import search_by_text
from newsstand.settings import Settings
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from tests.support.catalogues import build_catalogue, make_article
from tests.support.servers import find_free_port, skip_or_fail
from tests.support.serving import build_process_environment
from tests.support.trained_dataset import get_newsroom

SETTINGS = Settings().with_overrides({"encoder": {"dimensions": 64, "epochs": 1}})


def train_on(articles, settings=SETTINGS, **options):
    return train(InteractionLog.from_events(articles, []), settings, TrainingOptions(**options))


@pytest.fixture(scope="module")
def english_result():
    result = train_on(get_newsroom().articles)
    if "cannot be loaded" in result.report.notes[0]:
        skip_or_fail(f"{result.report.notes[0]} The model is downloaded from Hugging Face")
    return result


def test_words_unseen_in_training_get_their_meaning(english_result):
    generation = load_models(dump_models(english_result.generation))
    titles = ["Physicians influenza", "Pneumonia surgeons", "Goalkeeper quarterback", "☃"]
    encodings = generation.encode_articles([Article(title, title) for title in titles])
    flu, pneumonia, sport, unknown = normalize_rows(np.array([one.vector for one in encodings]))

    assert "join the autoencoder with minishlab/potion-base-8M" in english_result.report.notes[0]
    assert generation.dimensions == len(flu) == 96
    assert flu @ pneumonia > flu @ sport + 0.2
    assert not unknown.any()


def test_interest_matches_by_meaning(english_result):
    titles = ["Physicians treat influenza", "Goalkeeper saves penalty", "Volkswagen recalls sedans"]
    catalogue = build_catalogue([*map(make_article, titles, titles)], english_result.generation)
    for text, expected_rows in ("doctors", [0]), ("soccer", [1]), ("☃", []):
        assert search_by_text(catalogue, text).rows.tolist() == expected_rows, text


def test_model_file_encodes_without_torch_or_the_hub(english_result, tmp_path):
    (tmp_path / "model").write_bytes(dump_models(english_result.generation))
    script = (
        "import sys; from newsstand.data.records import Article; "
        "from newsstand.models.serialization import load_models; "
        "model = load_models(open(sys.argv[1], 'rb').read()); "
        "assert model.encode_articles([Article('a', 'Flu')])[0].vector.any(); "
        "assert 'torch' not in sys.modules"
    )
    environment = build_process_environment(Settings()) | {
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], env=environment, check=True)


@pytest.mark.usefixtures("english_result")
def test_english_model_is_not_used_for_another_language():
    titles = ["Regeringen fremlægger finanslov", "Færgen aflyst efter kraftig blæst"]
    result = train_on([Article(title, title, published_at=1) for title in titles])
    assert result.generation.dimensions == 64
    assert "not in English" in result.report.notes[0]


def test_training_without_a_network_uses_the_autoencoder_and_says_so(tmp_path):
    settings = SETTINGS.with_overrides({"home": str(tmp_path / "home")})
    environment = build_process_environment(settings) | {
        "HF_HOME": str(tmp_path),
        "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
    }
    for arguments in ["simulate", "--readers", "5", "--days", "0.5"], ["train"]:
        command = [sys.executable, "-m", "service.cli", *arguments]
        output = subprocess.check_output(command, env=environment, text=True)
    assert "autoencoder's alone: minishlab/potion-base-8M cannot be loaded" in output
    assert "is active" in output


def test_paper_preset_has_no_static_embeddings_or_topics():
    generation = train_on(get_newsroom().articles[:80], preset="paper").generation
    assert (generation.dimensions, generation.topic_model) == (500, None)
