"""Closing connections before a fork, so that none is ever shared between processes.

It is not enough for the child to leave an inherited connection unused. SQLite keeps its lock
state per process and file, so the child's new connections would take no locks either.
"""

import os
from typing import Protocol
from weakref import WeakSet


class ConnectionOwner(Protocol):
    def disconnect(self) -> None:
        """Close all connections. The next use opens a new one."""


_owners = WeakSet[ConnectionOwner]()


def disconnect_before_fork(owner: ConnectionOwner) -> None:
    """Call `owner.disconnect()` before every fork. No other thread may be using `owner` then."""
    _owners.add(owner)


def disconnect_all() -> None:
    """Close the connections of every registered owner."""
    for owner in list(_owners):
        owner.disconnect()


os.register_at_fork(before=disconnect_all)
