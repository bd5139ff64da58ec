import pytest

from tests.support.record_files import write_record_file


@pytest.fixture
def make_record_file(tmp_path):
    return lambda name, content, **options: write_record_file(tmp_path / name, content, **options)
