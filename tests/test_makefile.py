"""`make install` selects the build of torch. Real pip runs on local indexes of empty wheels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.servers import find_free_port

BUILD_BACKEND = """
import shutil
def build_editable(wheel_directory, *_):
    shutil.copy("project-1-py3-none-any.whl", wheel_directory)
    return "project-1-py3-none-any.whl"
"""


def write_empty_wheel(directory, name, version):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}-{version}-py3-none-any.whl"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with ZipFile(path, "w") as wheel:
        for file_name, content in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file_name}", content)
    return path


def create_torch_index(directory, version):
    wheel = write_empty_wheel(directory / "torch", "torch", version)
    (directory / "torch" / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    return directory.as_uri()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has several builds of torch")
def test_cpu_build_is_the_default_and_pypi_is_the_fallback(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "Makefile", tmp_path)
    (tmp_path / "requirements.txt").write_text("torch==1.0\n")
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (tmp_path / "backend.py").write_text(BUILD_BACKEND)
    write_empty_wheel(tmp_path, "project", "1")
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHON": sys.executable,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_CACHE_DIR": "1",
        "PIP_INDEX_URL": create_torch_index(tmp_path / "pypi", "1.0"),
        "TORCH_INDEX_URL": create_torch_index(tmp_path / "cpu", "1.0+cpu"),
    }

    def run_make(*arguments):
        return subprocess.check_output(
            ["make", "install", *arguments], cwd=tmp_path, env=environment, text=True
        )

    def get_torch_directory():
        (directory,) = tmp_path.glob(".venv/lib/*/site-packages/torch-*")
        return directory

    assert "Successfully installed torch-1.0+cpu" in run_make()
    assert get_torch_directory().name == "torch-1.0+cpu.dist-info"

    shutil.rmtree(get_torch_directory())
    output = run_make("--always-make", f"TORCH_INDEX_URL=http://127.0.0.1:{find_free_port()}")
    assert "taking PyPI's CUDA build" in output
    assert get_torch_directory().name == "torch-1.0.dist-info"

    run_make("--always-make", f"PIP_INDEX_URL={environment['TORCH_INDEX_URL']}")
    assert get_torch_directory().name == "torch-1.0+cpu.dist-info"

    run_make("GPU=1")
    assert get_torch_directory().name == "torch-1.0.dist-info"
    assert "+cpu" not in run_make("--always-make", "--dry-run")
