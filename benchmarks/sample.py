"""A deployment's trained vectors and known users, which the baselines use too."""

from dataclasses import dataclass

import numpy as np

from benchmarks.deployment import BenchmarkDeployment
from newsstand.numeric.arrays import FloatArray
from newsstand.users.context import UserContext
from service.cache.catalogue_snapshot import CatalogueSnapshot
from workers.context import AppContext

_MAX_USER_COUNT = 100_000


@dataclass(frozen=True)
class Sample:
    """The live articles and a random sample of the users of a benchmark deployment."""

    context: AppContext
    snapshot: CatalogueSnapshot
    article_vectors: FloatArray
    """Shape (article_count, dimensions)."""
    user_ids: list[str]
    """Users with history, in random order."""
    user_vectors: FloatArray
    """Shape (user_count, dimensions), in the order of `user_ids`."""

    @classmethod
    def from_deployment(cls, deployment: BenchmarkDeployment) -> "Sample":
        """Return the sample for the active generation of `deployment`."""
        context = AppContext(deployment.settings)
        store, generation = context.store, context.model_registry.load_active()
        snapshot = CatalogueSnapshot(store, generation, deployment.settings).load()
        all_user_ids = sorted({event.user_id for event in store.events.scan() if event.is_read})
        user_ids = np.random.default_rng(0).permutation(all_user_ids)[:_MAX_USER_COUNT].tolist()
        user_vectors = [
            UserContext.from_store(generation, stored.state, ()).get_user_vector(
                generation.serving_model
            )
            for user_id in user_ids
            for stored in store.users.load_states(generation.id, [user_id]).values()
        ]
        article_vectors = snapshot.catalogue.get_vectors(snapshot.pool.rows)
        return cls(context, snapshot, article_vectors, user_ids, np.array(user_vectors))

    @property
    def feed_requests(self) -> list[str]:
        """Return a feed request path for each user."""
        return [f"/v1/feed?user_id={user_id}" for user_id in self.user_ids]

    @property
    def article_ids(self) -> list[str]:
        """Return the live articles' ids, in the order of `article_vectors`."""
        return [self.snapshot.catalogue.articles[row].id for row in self.snapshot.pool.rows]
