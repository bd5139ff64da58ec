"""Maintenance of the three database files: integrity checks, repair and purging."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from filelock import FileLock

from indexer.backends.sqlite import pages
from indexer.backends.sqlite.database import Database
from indexer.backends.sqlite.events import parse_event
from indexer.backends.sqlite.purge import purge_database
from indexer.backends.sqlite.recovery import Table, check_database, rebuild_database
from indexer.store import Repair, StoreFiles
from newsstand.data.records import Article, ServedList
from newsstand.errors import StoreDamagedError

_PRIMARY_TABLES = (
    Table("articles", ("seq",), lambda row: msgspec.msgpack.decode(row[-1], type=Article)),
    Table("article_stories", ("article_id",), lambda row: str(row[1])),
    Table("sightings", ("article_id",), lambda row: float(row[1])),
    Table("events", ("seq",), lambda row: parse_event(row[1:])),
    Table("documents", ("kind", "id"), lambda row: msgspec.json.decode(row[-1])),
)
_SERVED_TABLES = tuple(
    Table(name, ("seq",), lambda row: msgspec.msgpack.decode(row[-1], type=ServedList))
    for name in ("served", "sends")
)


class SqliteFiles(StoreFiles):
    def __init__(self, primary_db: Database, derived_db: Database, served_db: Database) -> None:
        self._primary_db, self._derived_db, self._served_db = primary_db, derived_db, served_db
        self._tables: dict[Database, Sequence[Table]] = {
            primary_db: _PRIMARY_TABLES,
            derived_db: (),
            served_db: _SERVED_TABLES,
        }
        self._damaged_copy_path = primary_db.path.with_name("facts-damaged.db")

    def require_undamaged(self) -> None:
        self._primary_db.require_undamaged()

    def find_damage(self) -> list[str]:
        messages = []
        for database, tables in self._tables.items():
            try:
                check_database(database, tables)
            except StoreDamagedError as error:
                messages.append(str(error))
        return messages

    def repair(self, *, include_source_data: bool = False) -> list[Repair]:
        repairs = []
        with FileLock(self._primary_db.path.with_name("repair.lock"), mode=0o600):
            if include_source_data and self._primary_db.is_damaged():
                self._copy_damaged_file()
                repairs.append(self._rebuild(self._primary_db))
                # This also invalidates every cursor, as it must: sequence numbers may be reused.
                self._rebuild(self._derived_db)
                self._derived_db.clear_damage_marker()
                self._primary_db.clear_damage_marker()
            for database in self._derived_db, self._served_db:
                if database.is_damaged():
                    repairs.append(self._rebuild(database))
                    database.clear_damage_marker()
        return repairs

    def purge_deleted(self) -> bool:
        self._damaged_copy_path.unlink(missing_ok=True)
        return all([purge_database(database) for database in self._tables])  # noqa: C419

    def _rebuild(self, database: Database) -> Repair:
        with database.translate_errors():
            return Repair(database.path, rebuild_database(database, self._tables[database]))

    def _copy_damaged_file(self) -> None:
        """Keep the damaged file, from which the sqlite3 shell's `.recover` may get more rows."""
        with suppress(StoreDamagedError):
            self._primary_db.select("PRAGMA wal_checkpoint")
        with self._primary_db.translate_errors():
            pages.copy_database_file(self._primary_db.path, self._damaged_copy_path)
