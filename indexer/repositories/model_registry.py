"""The registry of generations: their records, and the pointer to the active one."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct, field, structs

from indexer.repositories.model_files import BLENDS_FILE, MODELS_FILE, ModelFiles
from indexer.store import Store
from indexer.store.collection import DocumentCollection
from newsstand.errors import (
    CorruptDataError,
    NotFoundError,
    UnsupportedFormatError,
)
from newsstand.models.blend import BlendSet
from newsstand.models.generation import UNTRAINED_GENERATION_ID, Generation
from newsstand.models.serialization import dump_blends, dump_models, load_blends, load_models
from newsstand.models.training_report import TrainingReport
from newsstand.settings import Settings


class GenerationRecord(Struct, frozen=True):
    """A generation's metadata and build status."""

    id: str
    status: Literal["building", "ready"]
    created_at: float
    user_model: str = field(name="reader_model")
    dimensions: int
    models: tuple[str, ...]
    preset: str
    blend_version: str
    report: TrainingReport


class ActiveGenerationPointer(Struct, frozen=True):
    """The id of the active generation, and the activation history."""

    generation: str = UNTRAINED_GENERATION_ID
    previous_generations: tuple[str, ...] = field(name="earlier", default=())
    """The previously active generations, most recent first."""
    rejection_count: int = field(name="refusals", default=0)
    """The number of candidates that the promotion gate has rejected since the activation."""
    rolled_back_from: str = ""
    """The generation that `generation` replaced, if it did so by a rollback."""


GENERATION_RECORDS = DocumentCollection("generation", GenerationRecord, is_backed_up=False)
ACTIVE_POINTER = DocumentCollection("pointer", ActiveGenerationPointer, is_backed_up=False)
ACTIVE_POINTER_ID = "active"


def make_generation_id() -> str:
    """Return a new id: the UTC time and a random suffix."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"


class ModelRegistry:
    """Stores and loads generations, and caches the last one loaded."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self._files = ModelFiles(settings.models_url or str(settings.home_directory / "models"))
        self._cached_generation = Generation()

    def get_pointer(self) -> ActiveGenerationPointer:
        """Return the pointer, which names `UNTRAINED` before the first activation."""
        return ACTIVE_POINTER.get(self.store, ACTIVE_POINTER_ID) or ActiveGenerationPointer()

    def update_pointer(
        self, transform: Callable[[ActiveGenerationPointer], ActiveGenerationPointer]
    ) -> ActiveGenerationPointer:
        """Apply `transform` to the pointer atomically, and return the new pointer."""
        return ACTIVE_POINTER.update(
            self.store,
            ACTIVE_POINTER_ID,
            lambda stored: transform(stored or ActiveGenerationPointer()),
        )

    def list_records(self) -> list[GenerationRecord]:
        """Return all generation records, newest first."""
        return sorted(
            GENERATION_RECORDS.get_many(self.store).values(), key=lambda record: -record.created_at
        )

    def list_ready_records(self) -> list[GenerationRecord]:
        """Return the records of the completely built generations, newest first."""
        return [record for record in self.list_records() if record.status == "ready"]

    def get_rollback_target(self) -> str | None:
        """Return the id of the latest previously active generation that is retained."""
        ready_ids = {record.id for record in self.list_ready_records()}
        return next((id for id in self.get_pointer().previous_generations if id in ready_ids), None)

    def get_record(self, id: str) -> GenerationRecord:
        """Return a generation's record, or raise `NotFoundError`."""
        if record := GENERATION_RECORDS.get(self.store, id):
            return record
        raise NotFoundError(f"There is no generation {id!r}; see `newsstand generations list`")

    def load_active(self) -> Generation:
        """Return the active generation."""
        return self.load(self.get_pointer().generation)

    def load(self, id: str) -> Generation:
        """Return a generation with its latest blends; the same object while it is unchanged."""
        generation = self._cached_generation
        if id == UNTRAINED_GENERATION_ID:
            generation = generation if generation.id == id else Generation()
        else:
            version = self.get_record(id).blend_version
            if generation.id != id:
                generation = self._files.read(id, MODELS_FILE, load_models)
            if generation.blends.version != version:
                blends = self._files.read(id, BLENDS_FILE.format(version=version), load_blends)
                generation = replace(generation, blends=blends)
        self._cached_generation = generation
        return generation

    def load_if_valid(self, id: str) -> Generation | None:
        """Return a generation, or None if its record or files are corrupt or missing.

        A newer format still raises `UnsupportedFormatError`.
        """
        try:
            return self.load(id)
        except UnsupportedFormatError:
            raise
        except (CorruptDataError, NotFoundError):
            return None

    def add(
        self, generation: Generation, report: TrainingReport, created_at: float | None = None
    ) -> None:
        """Store a generation with status "building".

        The record is written first, so that the files of an interrupted build can be found.
        """
        record = GenerationRecord(
            generation.id,
            "building",
            created_at or time.time(),
            generation.serving_model,
            generation.dimensions,
            tuple(generation.user_models),
            generation.preset,
            "",
            report,
        )
        GENERATION_RECORDS.put(self.store, generation.id, record)
        self._files.write(generation.id, MODELS_FILE, dump_models(generation))
        self.set_blends(generation.id, generation.blends, report)

    def set_blends(self, id: str, blends: BlendSet, report: TrainingReport) -> None:
        """Store new blends. Retain the previous version's file, which a process may still load."""
        versions = blends.version, self.get_record(id).blend_version
        new_file, previous_file = (BLENDS_FILE.format(version=version) for version in versions)
        self._files.write(id, new_file, dump_blends(blends))
        self._update_record(id, blend_version=blends.version, report=report)
        self._files.delete_except(id, (MODELS_FILE, new_file, previous_file))

    def mark_ready(self, id: str) -> None:
        """Allow the generation to be activated."""
        self._update_record(id, status="ready")

    def retire(self, id: str) -> bool:
        """Block activation and return True, after which `drop` is safe; return False if active."""
        status = self.get_record(id).status
        self._update_record(id, status="building")
        # Updating the pointer makes a concurrent activation retry and recheck the status.
        pointer = self.update_pointer(
            lambda stored: structs.replace(
                stored,
                previous_generations=tuple(
                    other_id for other_id in stored.previous_generations if other_id != id
                ),
            )
        )
        if pointer.generation == id:
            self._update_record(id, status=status)
        return pointer.generation != id

    def drop(self, id: str) -> None:
        """Delete a generation's derived data, files and record."""
        self.store.generations.drop(id)
        self._files.delete_all(id)
        GENERATION_RECORDS.delete(self.store, id)

    def _update_record(self, id: str, **fields: Any) -> None:
        GENERATION_RECORDS.update(
            self.store, id, lambda stored: structs.replace(stored or self.get_record(id), **fields)
        )
