"""The model and blend files of each generation, on any fsspec file system."""

import gc
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from indexer.atomic_file import write_atomically
from indexer.fork_safety import disconnect_before_fork
from newsstand.errors import CorruptDataError, InvalidInputError, StoreUnavailableError

T = TypeVar("T")

MODELS_FILE = "models.safetensors"
BLENDS_FILE = "blends-{version}.safetensors"


class ModelFiles:
    """Files stored as `url/generation_id/name`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._location: tuple[Any, str] | None = None
        """The file system, and the path of `url` in it."""
        disconnect_before_fork(self)

    def read(self, generation_id: str, name: str, parse: Callable[[bytes], T]) -> T:
        """Return `parse(content)`. A missing file raises `CorruptDataError`."""
        file_system, directory = self._resolve_directory(generation_id)
        path = f"{directory}/{name}"
        with _translate_errors(path):
            try:
                content = file_system.cat_file(path)
            except FileNotFoundError:
                content = None
        if content is None:
            raise CorruptDataError(
                f"Model file {path} is missing; check models_url, or train again"
            )
        try:
            return parse(content)
        except CorruptDataError as error:
            raise type(error)(f"Model file {path}: {error}") from error

    def write(self, generation_id: str, name: str, content: bytes) -> None:
        """Create or replace a file; atomically on a local file system."""
        file_system, directory = self._resolve_directory(generation_id)
        with _translate_errors(f"{directory}/{name}"):
            file_system.makedirs(directory, exist_ok=True)
            if "file" in file_system.protocol:
                with write_atomically(Path(directory, name), mode=0o644) as file:
                    file.write(content)
            else:
                file_system.pipe_file(f"{directory}/{name}", content)

    def delete_except(self, generation_id: str, retained_names: Collection[str]) -> None:
        """Delete the generation's files not in `retained_names`, ignoring I/O errors."""
        file_system, directory = self._resolve_directory(generation_id)
        with suppress(StoreUnavailableError), _translate_errors(directory):
            for path in file_system.ls(directory, detail=False):
                if path.rpartition("/")[2] not in retained_names:
                    file_system.rm(path)

    def delete_all(self, generation_id: str) -> None:
        """Delete the generation's directory if it exists."""
        file_system, directory = self._resolve_directory(generation_id)
        with _translate_errors(directory):
            if file_system.exists(directory):
                file_system.rm(directory, recursive=True)

    def disconnect(self) -> None:
        """Close the connections to an object store."""
        if self._location and self._location[0].async_impl:
            self._location = None
            gc.collect()  # fsspec has no `close`: a client closes when it is finalized.

    def _resolve_directory(self, generation_id: str) -> tuple[Any, str]:
        """Return the file system and the generation's path in it."""
        import fsspec

        try:
            # Other processes write too, so cached listings would be stale.
            file_system, root = self._location = self._location or fsspec.url_to_fs(
                self._url, skip_instance_cache=True, use_listings_cache=False
            )
        except (ImportError, ValueError) as error:
            raise InvalidInputError(
                f"models_url: {error}; give a directory, or install fsspec's package for the "
                "scheme (for s3://, the extra newsstand[s3])"
            ) from error
        return file_system, f"{root.rstrip('/')}/{generation_id}"


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Object-store clients have exceptions that are no `OSError`.
        raise StoreUnavailableError(f"Model file {path}: {error}") from error
