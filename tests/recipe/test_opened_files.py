"""What a library reads as it is imported is told apart by a private function of importlib."""

import sys

import pytest
from support import write_files

from optbench.recipe import opened_files, plugins


@pytest.fixture
def noted(tmp_path, monkeypatch):
    """Loads a plug-in that reads a file and imports a library, which reads another."""
    files = {
        "site-packages/reader.py": f"open({str(tmp_path / 'librarys.txt')!r}).close()",
        "p.py": f"import reader\nopen({str(tmp_path / 'own.txt')!r}).close()\ndef make(): ...",
        "librarys.txt": "",
        "own.txt": "",
    }
    write_files(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def noted():
        with plugins.watched("model", f"{tmp_path}/p.py:make") as inputs:
            return {path.name for _, path, _ in inputs().files}

    yield noted
    plugins.forget()
    del sys.modules["reader"]


def test_on_this_python_a_librarys_own_reads_are_left_out(noted):
    assert noted() == {"own.txt"}


@pytest.mark.parametrize("name", ["_LOADING_FUNCTION", "_LOADING_ARGUMENT"])
def test_on_a_python_that_imports_differently_they_count_too(noted, monkeypatch, name):
    monkeypatch.setattr(opened_files, name, "renamed")
    assert noted() == {"own.txt", "librarys.txt"}
