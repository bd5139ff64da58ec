"""The backup file: a ZIP archive of JSON Lines and model files, the same for either store."""

import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
from more_itertools import chunked
from msgspec import Meta, Struct, field

from indexer.atomic_file import write_atomically
from indexer.repositories.model_registry import ActiveGenerationPointer
from newsstand.errors import CorruptDataError, UnsupportedFormatError
from newsstand.models.generation import Generation
from newsstand.models.serialization import dump_blends, dump_models, load_blends, load_models
from newsstand.models.training_report import TrainingReport

FORMAT_VERSION = 1

T = TypeVar("T")
FileName = Annotated[str, Meta(pattern=r"^[\w-]*\Z")]

_MANIFEST = "manifest.json"
_BATCH_SIZE = 2000
_encode_lines = msgspec.json.Encoder().encode_lines


class FormatHeader(Struct):
    """The part of a manifest that is decoded before its format version is known."""

    format: int


class SavedGeneration(Struct):
    """A generation's entry in the manifest."""

    id: FileName
    blend_version: FileName
    created_at: float
    report: TrainingReport


class Manifest(FormatHeader):
    """An archive's table of contents. `counts` has the record count of each JSON Lines member."""

    created_at: float
    pointer: ActiveGenerationPointer
    generations: list[SavedGeneration] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)


class Archive:
    """An open backup file."""

    def __init__(self, file: ZipFile, manifest: Manifest) -> None:
        self._file = file
        self.manifest = manifest

    def write_records(self, name: str, records: Iterable[Struct]) -> None:
        """Write `records` to the member `name.jsonl`, and count them in the manifest."""
        self.manifest.counts[name] = 0
        with self._file.open(f"{name}.jsonl", "w", force_zip64=True) as member:
            for batch in chunked(records, _BATCH_SIZE):
                member.write(_encode_lines(batch))
                self.manifest.counts[name] += len(batch)

    def read_records(self, name: str, schema: type[T]) -> Iterator[list[T]]:
        """Yield the records of the member `name.jsonl` in batches."""
        decode = msgspec.json.Decoder(schema).decode
        with io.BufferedReader(self._file.open(f"{name}.jsonl")) as member:  # type: ignore[type-var]
            yield from chunked(map(decode, member), _BATCH_SIZE)

    def write_generation(self, generation: Generation, saved: SavedGeneration) -> None:
        """Write a generation's model files, and add `saved` to the manifest."""
        self._file.writestr(f"{saved.id}/models.safetensors", dump_models(generation))
        self._file.writestr(f"{saved.id}/blends.safetensors", dump_blends(generation.blends))
        self.manifest.generations.append(saved)

    def read_generation(self, saved: SavedGeneration) -> Generation:
        """Return the generation that `saved` describes."""
        try:
            generation = load_models(self._file.read(f"{saved.id}/models.safetensors"))
            blends = load_blends(self._file.read(f"{saved.id}/blends.safetensors"))
        except CorruptDataError as error:
            raise type(error)(f"Generation {saved.id} in the backup: {error}") from error
        return replace(generation, id=saved.id, blends=replace(blends, version=saved.blend_version))


@contextmanager
def open_for_write(
    path: Path, created_at: float, pointer: ActiveGenerationPointer
) -> Iterator[Archive]:
    """Yield a new archive, which replaces `path` atomically on exit, with mode 0600."""
    with (
        write_atomically(path, 0o600) as temporary_file,
        ZipFile(temporary_file, "w", ZIP_DEFLATED, compresslevel=1) as file,
    ):
        archive = Archive(file, Manifest(FORMAT_VERSION, created_at, pointer))
        yield archive
        file.writestr(_MANIFEST, msgspec.json.encode(archive.manifest))


@contextmanager
def open_for_read(path: Path) -> Iterator[Archive]:
    """Yield the archive after verifying every checksum, so that a corrupt one restores nothing."""
    try:
        with ZipFile(path) as file:
            raw_manifest = file.read(_MANIFEST) if _MANIFEST in file.namelist() else b"{}"
            if (
                version := msgspec.json.decode(raw_manifest, type=FormatHeader).format
            ) > FORMAT_VERSION:
                raise UnsupportedFormatError(
                    f"{path} has format {version}, and this Newsstand reads up to "
                    f"{FORMAT_VERSION}; upgrade Newsstand"
                )
            if corrupt_member := file.testzip():
                raise BadZipFile(corrupt_member)
            yield Archive(file, msgspec.json.decode(raw_manifest, type=Manifest))
    except (BadZipFile, zlib.error, EOFError, msgspec.DecodeError) as error:
        raise CorruptDataError(
            f"{path} is damaged, or is not a file from `newsstand backup`; use another"
        ) from error
