"""The real TPU compiler accepts the bundled recipes. `make tpu` installs it and runs these."""

import re

import numpy as np
import pytest
from support import ROOT, isolated

DOCTOR = [ROOT / "optbench/__main__.py", "doctor"]
SMALL = {
    "sophia_lm": ["model.layers=1"],
    "cifar_cnn": ["data.type=digits", "model.channels=[8]"],
    "cifar_vit": ["data.type=digits", "model.layers=1", "model.patch=4"],
}
PLACEMENTS = {"under pmap": ["--parallel", "data"], "a mesh": ["--model-shards", 2]}


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("recipe", SMALL)
def test_a_small_recipe_compiles(tmp_path, recipe, placement):
    flags = [word for override in SMALL[recipe] for word in ("--set", override)]
    out = isolated(
        tmp_path, *DOCTOR, recipe, "--topology", "v5e:2x2", *flags, *PLACEMENTS[placement]
    )
    assert len(re.findall(rf"^pass .*{placement}", out, re.MULTILINE)) >= 3


def test_gpt2_with_sophia_h_fits_eight_v5e_chips(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("train", "val"):
        rng.integers(50257, size=10**6).astype("u2").tofile(tmp_path / f"{name}.bin")
    flags = ["--set", "data.train=train.bin", "--set", "data.val=val.bin", "--with", "sophia_h"]
    flags += ["--parallel", "data", "--topology", "v5e:2x4"]
    out = isolated(tmp_path, *DOCTOR, "gpu/sophia_lm", *flags, timeout=3600)
    print(out)
    assert "pass  sophia_h: on 8 devices under pmap, 10 examples at a time" in out
