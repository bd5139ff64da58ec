"""The background thread of a component that buffers its writes."""

import atexit
import threading
from abc import ABC, abstractmethod


class PeriodicFlusher(ABC):
    """Calls `flush` off the request path."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds, self._stop_event = interval_seconds, threading.Event()

    @abstractmethod
    def flush(self) -> None:
        """Process what is pending. It must not raise."""

    def start(self) -> None:
        """Flush every `interval_seconds`, and at exit."""
        threading.Thread(target=self._run_loop, daemon=True).start()
        atexit.register(self.flush)

    def stop(self) -> None:
        """Stop the thread, and flush."""
        self._stop_event.set()
        atexit.unregister(self.flush)
        self.flush()

    def _run_loop(self) -> None:
        while not self._stop_event.wait(self._interval_seconds):
            self.flush()
