import socket
import time

from newsstand.settings import Settings
from newsstand.timestamps import HOUR, MINUTE
from tests.support.small_dataset import load_serving_cache
from workers.context import AppContext

EPOCH_END = 1_800_014_400.0


def test_processes_reload_at_different_times_within_an_hour(tmp_path, monkeypatch):
    context, reload_minutes = AppContext(Settings(home=str(tmp_path))), []
    for host_name in "abcdef":
        monkeypatch.setattr(socket, "gethostname", lambda host_name=host_name: host_name)
        monkeypatch.setattr(time, "time", lambda: EPOCH_END - HOUR)
        cache = load_serving_cache(context)
        for minute in range(-1, 90):
            monkeypatch.setattr(time, "time", lambda minute=minute: EPOCH_END + minute * MINUTE)
            snapshot = cache.snapshot
            cache.update()
            if cache.snapshot is not snapshot:
                reload_minutes.append(minute)
    assert len(reload_minutes) == 6
    assert 0 <= min(reload_minutes) < max(reload_minutes) <= 60
