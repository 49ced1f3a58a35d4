"""Starting from stored weights."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import specs, table, train, write_files, write_recipe
from training.agreement import CNN, FOUR, MESH, ONE

import optbench
from optbench.data.images.digits import digits

RNG = np.random.default_rng(0)
SHAPES = {"layer_0/kernel": (64, 8), "layer_0/bias": 8, "head/kernel": (8, 10), "head/bias": 10}
WEIGHTS = {name: RNG.normal(0, 0.3, shape).astype("f") for name, shape in SHAPES.items()}
STILL = {"sgd": {"learning_rate": 0}}


def numpy_loss(weights=WEIGHTS):
    data = digits()
    images, labels = data.val.take(np.arange(300))
    x = ((images - data.mean) / data.std).reshape(300, -1)
    hidden = np.maximum(x @ weights["layer_0/kernel"] + weights["layer_0/bias"], 0)
    logits = hidden @ weights["head/kernel"] + weights["head/bias"]
    return (np.log(np.exp(logits).sum(1)) - logits[range(300), labels]).mean()


def run(cli, folder, *flags, status=0, **recipe):
    return cli("run", write_recipe(folder, **recipe), *flags, status=status)


def test_any_form_of_the_same_weights_is_the_same_run(cli, tmp_path):
    save_file({x.replace("/", "."): w for x, w in WEIGHTS.items()}, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", **{f"params/{x}": w for x, w in WEIGHTS.items()})
    assert run(cli, tmp_path, init_from="w.safetensors", seeds=2).trained == 2
    assert list(table(tmp_path).query("step == 0").val_loss) == pytest.approx([numpy_loss()] * 2)
    assert run(cli, tmp_path, init_from={"path": "w.npz"}, seeds=2).trained == 0

    other = WEIGHTS | {"head/bias": WEIGHTS["head/bias"][::-1]}
    np.savez(tmp_path / "w.npz", **other)
    assert run(cli, tmp_path, init_from="w.npz").trained == 1
    assert table(tmp_path).val_loss[0] == pytest.approx(numpy_loss(other))


def test_every_placement_and_a_stack_start_from_them(cli, tmp_path):
    np.savez(tmp_path / "w.npz", **WEIGHTS)
    compiler, found = specs(tmp_path, init_from="w.npz")
    for placement in (ONE, FOUR, MESH):
        params = placement.get(train(compiler, found["adamw"], placement, 0)).params
        np.testing.assert_array_equal(params["head"]["kernel"], WEIGHTS["head/kernel"])
    run(cli, tmp_path, "--stack", 3, init_from="w.npz", seeds=3)
    assert set(table(tmp_path, "runs").placement) == {"stack"}
    assert list(table(tmp_path).query("step == 0").val_loss) == pytest.approx([numpy_loss()] * 3)


def test_a_run_of_another_study_brings_its_batch_statistics(cli, tmp_path):
    two = {"adamw": {"learning_rate": 0.01}, "sgd": {"learning_rate": 0.1}}
    cli("run", write_recipe(tmp_path, "first", model=CNN, optimizers=two, seeds=2))
    error = run(cli, tmp_path, model=CNN, init_from="results/first", status=2).err
    assert "several optimizers" in error and "adamw, sgd" in error
    start = {"path": "results/first", "optimizer": "sgd", "seed": 1}
    run(cli, tmp_path, model=CNN, init_from=start)
    last = table(tmp_path, study="first").query("optimizer == 'sgd' and seed == 1").iloc[-1]
    assert table(tmp_path).val_loss[0] == last.val_loss
    shutil.copytree(tmp_path / "results/first/runs" / last.run_id, tmp_path / "kept")
    assert run(cli, tmp_path, model=CNN, init_from="kept").trained == 0


def test_what_shapes_cannot_show_of_another_study_is_named(cli, tmp_path):
    model = {"type": "llama", "layers": 1, "width": 8, "context": 8}
    words, few = {"type": "prose", "unit": "word", "vocab_size": 20}, {"eval_examples": 8}
    cli("run", write_recipe(tmp_path, "first", data=words, model=model | {"heads": 4}, train=few))
    (tmp_path / "t.txt").write_text(" ".join(f"w{n % 30}" for n in range(900)))
    other = words | {"type": "text", "path": "t.txt"}
    recipe = {"init_from": "results/first", "model": model, "data": other, "train": few}
    (found,) = run(cli, tmp_path, "--format", "json", **recipe).json["workloads"]
    heads, ids = (x["message"] for x in found["warnings"] if x["code"] == "data")
    assert "trained with `heads: 4`" in heads and "token ids may mean other things" in ids
    for path, message in (("study", "`init_from` is this study"), ("frist", "no such file")):
        changed = recipe | {"init_from": f"results/{path}"}
        assert message in run(cli, tmp_path, status=2, **changed).err


def test_a_new_head_must_be_asked_for_and_differs_by_seed(cli, tmp_path):
    old = {"head/kernel": np.ones((8, 3), "f"), "head/bias": np.ones(3, "f")}
    np.savez(tmp_path / "w.npz", **WEIGHTS | old)
    error = run(cli, tmp_path, init_from="w.npz", status=2).err
    assert "head/kernel (stored [8, 3], needed [8, 10])" in error and "`new: head`" in error
    assert not (tmp_path / "results").exists()
    run(cli, tmp_path, "--set", "init_from.new=head", init_from="w.npz", optimizers=STILL, seeds=2)
    a, b = (optbench.load_params(tmp_path / "results/study", "sgd", seed=n) for n in (0, 1))
    for params in (a, b):
        np.testing.assert_array_equal(params["layer_0"]["kernel"], WEIGHTS["layer_0/kernel"])
    assert not np.allclose(a["head"]["kernel"], b["head"]["kernel"]) and not a["head"]["bias"].any()


def test_missing_and_surplus_tensors_are_listed(cli, tmp_path):
    np.savez(tmp_path / "w.npz", **{k.replace("head", "fc"): x for k, x in WEIGHTS.items()})
    error = run(cli, tmp_path, init_from="w.npz", status=2).err
    assert "2 tensors missing: head/bias, head/kernel" in error and "study.yaml:" in error
    assert "2 tensors surplus: fc/bias, fc/kernel" in error
    assert "surplus" in run(cli, tmp_path, init_from={"path": "w.npz", "new": "head"}, status=2).err
    assert run(cli, tmp_path, init_from={"path": "w.npz", "new": "head", "ignore": "fc.*"}).trained


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("absent.npz", "no such file"),
        ("cut.safetensors", "is not a whole safetensors file"),
        ("cut.npz", "is not an .npz archive"),
        ("model.pt", "pickles are never read"),
        ("nan.npz", "head/bias holds NaN"),
        ("./", "holds no weights"),
        ({"path": "w.npz", "seed": 1}, "`seed` picks a run of a study"),
        ({"path": "w.npz", "new": "haed"}, "`haed` matches no tensor"),
        ({"path": "w.npz", "new": "*"}, "every tensor is new"),
        ({"new": "head"}, "`init_from.path` is missing"),
    ],
)
def test_bad_weights_are_refused_before_training(cli, tmp_path, start, message):
    np.savez(tmp_path / "w.npz", **WEIGHTS)
    np.savez(tmp_path / "nan.npz", **WEIGHTS | {"head/bias": np.full(10, np.nan)})
    save_file(WEIGHTS, tmp_path / "w.safetensors")
    for whole, cut in (
        ("w.npz", "cut.npz"),
        ("w.safetensors", "cut.safetensors"),
        ("w.npz", "model.pt"),
    ):
        (tmp_path / cut).write_bytes((tmp_path / whole).read_bytes()[:-40])
    assert message in run(cli, tmp_path, init_from=start, status=2).err
    assert not (tmp_path / "results").exists()


SQUARE = """
import equinox as eqx

class Net(eqx.Module):
    layers: list

    def __init__(self, key):
        self.layers = [eqx.nn.Linear(3, 3, key=key)]

    def __call__(self, x):
        return self.layers[0](x)
"""


def test_equinoxs_own_layout_and_ours_are_both_read_rightly(cli, tmp_path):
    write_files(tmp_path, {"net.py": SQUARE})
    x, weight, bias = (RNG.normal(size=shape).astype("f") for shape in ((20, 3), (3, 3), 3))
    y = x @ weight.T + bias
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x[:9], y_val=y[:9])
    np.savez(tmp_path / "theirs.npz", **{"layers.0.weight": weight, "layers.0.bias": bias})
    np.savez(tmp_path / "ours.npz", **{"layers_0/kernel": weight.T, "layers_0/bias": bias})
    recipe = {"data": {"type": "arrays", "path": "d.npz"}, "model": "net.py:Net"}
    for name in ("theirs.npz", "ours.npz"):
        run(cli, tmp_path, init_from=name, loss="squared_error", optimizers=STILL, **recipe)
        assert table(tmp_path).val_loss[0] < 1e-12
