"""A plug-in may import NNX, which needs a private table that the newest JAX lacks."""

import subprocess
import sys

from optbench.backends.jax import nnx_import


def test_a_plug_in_that_is_loaded_before_jax_can_import_nnx(tmp_path):
    (tmp_path / "p.py").write_text("from flax import nnx\ndef load(): ...\n")
    script = f"""
import sys
import optbench.backends.jax
from optbench.recipe import plugins

assert "jax" not in sys.modules
plugins.load({f"{tmp_path / 'p.py'}:load"!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_jax_without_the_private_module_is_left_alone(monkeypatch):
    import jax._src.tree_util as private

    monkeypatch.delattr(private, "_registry", raising=False)
    monkeypatch.delattr("jax._src.tree_util")
    monkeypatch.setitem(sys.modules, "jax._src.tree_util", None)
    nnx_import.allow()
    assert not hasattr(private, "_registry")
