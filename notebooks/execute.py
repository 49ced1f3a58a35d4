"""Executes every notebook here in an empty folder, and fails on the first error."""

import tempfile
from pathlib import Path

import nbclient
import nbformat

if __name__ == "__main__":
    for path in sorted(Path(__file__).parent.glob("*.ipynb")):
        with tempfile.TemporaryDirectory() as folder:
            notebook = nbformat.read(path, as_version=4)
            nbclient.NotebookClient(notebook, timeout=600).execute(cwd=folder)
        print(f"{path.name} ran")
