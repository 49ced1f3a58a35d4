"""Hugging Face's models, as `transformers` and as optbench compute them."""

import jax
import numpy as np
import pytest
from models.download import FILES
from support import specs

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.stack import Stack


def cached(name):
    """Skip unless the model is in Hugging Face's cache."""
    hub = pytest.importorskip("huggingface_hub")
    for file in FILES:
        if not isinstance(hub.try_to_load_from_cache(name, file), str):
            pytest.skip(f"needs {name}, which `make models` fetches")
    return name


def their_logits(name, tokens):
    torch, transformers = (pytest.importorskip(x) for x in ("torch", "transformers"))
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    with torch.no_grad():
        return model(torch.tensor(tokens, dtype=torch.long)).logits.numpy()


def logit_error(folder, name, **recipe):
    """The largest difference at a run's first weights, and the largest logit."""
    compiler, found = specs(folder, init_from=str(name), **recipe)
    (spec,), device = found.values(), Placement(jax.devices()[:1])
    task, stack = compiler.task(spec.task), Stack([spec], compiler.step(spec, device))
    tokens = task.dataset.val.take(np.arange(2))[0]
    ours = np.asarray(jax.jit(task.predict)(stack.readout()[0], tokens))
    return np.abs(ours - their_logits(name, tokens)).max(), np.abs(ours).max()
