"""The command in a subprocess, under an ASCII locale and under a kernel memory limit."""

import gzip
import json
import os
import resource
import subprocess
import sys

import pytest

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
MEMORY_LIMIT_BYTES = 400_000_000
FILE_SIZE_BYTES = 5 * MEMORY_LIMIT_BYTES


@pytest.fixture
def run_cli(tmp_path):
    def run_cli(*arguments, variables=(), **options):
        overrides = {"NEWSSTAND_HOME": str(tmp_path / "home"), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "service.cli", *arguments]
        environment = os.environ | overrides | dict(variables)
        return subprocess.run(command, env=environment, capture_output=True, timeout=120, **options)

    return run_cli


def test_ascii_locale_preserves_input_and_replaces_unencodable_output(run_cli, tmp_path):
    path = tmp_path / "blå.csv"
    path.write_text("id,Overskræft,published_at\nø1,東京 rødgrød,\n2,Later,i går\n", "utf-8")

    import_result = run_cli(
        "import", "articles", path, "--map", "title=Overskræft", variables=ASCII_LOCALE
    )
    assert b"line 3: published_at" in import_result.stderr
    assert b"1 accepted (1 new or changed, 0 already there); 1 rejected" in import_result.stdout

    article = json.loads(run_cli("export", "articles", variables=ASCII_LOCALE).stdout)
    assert (article["id"], article["title"]) == ("ø1", "東京 rødgrød")
    assert b"dgr" in run_cli("recommend", "ann", variables=ASCII_LOCALE).stdout

    (line,) = run_cli("recommend", "søren", variables=ASCII_LOCALE).stderr.splitlines()
    assert b"LC_ALL=C.UTF-8" in line


def write_oversized_line(path, prefix):
    with path.open("wb") as file:
        file.write(prefix + b"x" * 100)
        file.truncate(FILE_SIZE_BYTES)  # A sparse file uses no disk space.


def write_gzip_bomb(path, line):
    compressed_megabyte = gzip.compress(line * (10**6 // len(line)))
    path.write_bytes(compressed_megabyte * (FILE_SIZE_BYTES // 10**6))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize(
    ("name", "write_file", "content", "cause"),
    [
        ("a.jsonl", write_oversized_line, b'{"title":"', b"over the limit"),
        ("a.json", write_oversized_line, b'[{"title":"', b"over the limit"),
        ("a.csv", write_oversized_line, b"id,title\n1,", b"over the limit"),
        ("a.csv.gz", write_gzip_bomb, b"x", b"over the limit"),
        ("a.jsonl.gz", write_gzip_bomb, b" " * 9999 + b"\n", b"200 times"),
    ],
    ids=["jsonl", "json", "csv", "gzip-one-line", "gzip-many-lines"],
)
def test_file_larger_than_memory_limit_is_rejected(
    run_cli, tmp_path, name, write_file, content, cause
):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))

    write_file(tmp_path / name, content)
    result = run_cli("import", "articles", tmp_path / name, preexec_fn=limit_memory)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert cause in line
