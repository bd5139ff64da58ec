"""No connection crosses a fork."""

import sqlite3
import subprocess
import sys
from contextlib import closing

from indexer.backends.sqlite import open_sqlite_store
from tests.support.factories import get_ids

# The parent is killed with the store open. The child writes, waits for a line, and writes again.
FORKING_WRITER = """
import os, signal, sys
from pathlib import Path
from indexer.backends.sqlite import open_sqlite_store
from tests.support.factories import make_article

store = open_sqlite_store(Path(sys.argv[1]))
store.articles.put_many([make_article("parent")])
if os.fork():
    os.kill(os.getpid(), signal.SIGKILL)
store.articles.put_many([make_article("first")])
print("written", flush=True)
sys.stdin.readline()
store.articles.put_many([make_article("second")])
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_commit_survives_the_death_of_the_parent_and_the_close_of_another_process(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", FORKING_WRITER, str(tmp_path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as parent:
        assert parent.stdout.readline() == b"written\n"
        parent.wait()
        # The last connection to close deletes the WAL, if no other process holds a lock.
        with closing(sqlite3.connect(tmp_path / "facts.db")) as connection:
            connection.execute("SELECT count(*) FROM articles").fetchall()
        parent.communicate(b"\n")
    assert get_ids(open_sqlite_store(tmp_path).articles.scan()) == ["first", "parent", "second"]
