"""Builds, starts and stops the components of a serving process."""

from pathlib import Path

from indexer.factory import open_store
from indexer.repositories import experiments, identities, rules
from indexer.repositories.job_state import describe_error
from newsstand.data.records import ServedList
from newsstand.settings import Settings
from service.auth.authenticator import Authenticator
from service.auth.signer import Signer
from service.cache.serving_cache import ServingCache
from service.metrics.collector import Metrics
from service.serving.admin import AdminService
from service.serving.batch_queue import BatchQueue
from service.serving.failure_writer import FailureWriter
from service.serving.ingestion import IngestionService
from service.serving.lag_sampler import LagSampler
from service.serving.newsletters import NewsletterService
from service.serving.pages import PageService
from service.serving.periodic_flusher import PeriodicFlusher
from service.serving.recommendations import RecommendationService
from service.serving.related import RelatedService
from service.serving.reports import ReportCache


class ServiceContainer:
    """The services of one process. `shared_directory` holds the memory-mapped vector tables."""

    def __init__(self, settings: Settings, shared_directory: Path | None = None) -> None:
        self.settings, self.store = settings, open_store(settings)
        self.cache = ServingCache(
            self.store,
            settings,
            shared_directory,
            lambda stage, error: self.metrics.record_error(stage, describe_error(error)),
        )
        self.cache.register_collection(rules.RULES, experiments.EXPERIMENTS)
        self.signer = Signer(self.cache)
        self.authenticator = Authenticator(self.cache, self.signer, settings)
        self.failure_writer = FailureWriter(self.store)
        self.metrics: Metrics = Metrics(self.cache, settings.api.workers, self.failure_writer.add)
        self.served_queue = BatchQueue[ServedList](
            "log_served",
            lambda lists: identities.ingest_served_lists(self.store, lists),
            0.5,
            self.metrics,
        )
        self.recommendations = RecommendationService(
            self.cache, settings.ads, self.signer, self.metrics, self.served_queue.add
        )
        self.related = RelatedService(self.cache, self.recommendations)
        self.pages = PageService(self.recommendations, self.related)
        self.newsletters = NewsletterService(self.cache, self.recommendations, self.metrics)
        self.ingestion = IngestionService(self.store, settings, self.metrics)
        self.admin = AdminService(self.cache, settings.get_zone())
        self.reports = ReportCache(self.store, settings, self.metrics.record_error)
        self._background_components: list[ServingCache | PeriodicFlusher] = [
            self.cache,
            self.served_queue,
            *self.ingestion.queues,
            self.failure_writer,
            *([LagSampler(self.cache)] if settings.store.url else []),
        ]

    def start(self) -> None:
        """Start the background threads. In a server, call it after the fork."""
        for component in self._background_components:
            component.start()

    def stop(self) -> None:
        """Stop the background threads, and flush the queues."""
        for component in self._background_components:
            component.stop()
