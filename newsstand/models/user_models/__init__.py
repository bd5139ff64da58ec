"""User models: from a user's read history to the user vector u."""

from newsstand.models.user_models.base import SequenceBatch, UserModel
from newsstand.models.user_models.pooling import (
    AverageUserModel,
    BowAverageUserModel,
    BowDecayUserModel,
    BowUserModel,
    DecayUserModel,
)
from newsstand.models.user_models.recurrent import GruUserModel, LstmUserModel, RnnUserModel

USER_MODELS: dict[str, type[UserModel]] = {
    model.name: model
    for model in (
        BowUserModel,
        BowAverageUserModel,
        BowDecayUserModel,
        AverageUserModel,
        DecayUserModel,
        RnnUserModel,
        LstmUserModel,
        GruUserModel,
    )
}

__all__ = ["USER_MODELS", "SequenceBatch", "UserModel"]
