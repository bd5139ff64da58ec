import numpy as np
import pytest

from newsstand.data.interaction_log import InteractionLog
from newsstand.data.records import Article
from newsstand.errors import InvalidInputError
from newsstand.models.serialization import dump_models, load_models
from newsstand.settings import Settings
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train
from tests.support.servers import skip_or_fail

TITLES = ["Doctors warn of flu wave", "Physicians fear influenza surge", "Team wins the cup final"]
LOG = InteractionLog.from_events(
    [Article(str(n), title, published_at=1) for n, title in enumerate(TITLES)], []
)


def train_with_encoder(model_name):
    settings = Settings().with_overrides({"encoder": {"pretrained": model_name}})
    return train(LOG, settings, TrainingOptions()).generation


def test_pretrained_encoder_embeds_paraphrases_as_similar():
    try:
        generation = train_with_encoder("sentence-transformers/all-MiniLM-L6-v2")
    except InvalidInputError as error:
        skip_or_fail(f"{error}; the model is downloaded from Hugging Face")
    flu, influenza, cup = (
        encoding.vector
        for encoding in load_models(dump_models(generation)).encode_articles(LOG.articles)
    )
    assert generation.dimensions == len(flu) == 384
    assert flu @ influenza > max(0, flu @ cup)
    assert np.isfinite(cup).all()


def test_directory_without_model_raises_invalid_input_error(tmp_path):
    with pytest.raises(InvalidInputError, match=r"encoder\.pretrained"):
        train_with_encoder(str(tmp_path))
