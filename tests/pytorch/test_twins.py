"""One class of each kind through a recipe, against the same training in PyTorch alone."""

import pytest

pytest.importorskip("pytorch_optimizer", reason="needs the extra `torch-tests`")

from pytorch import census

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        "torch.optim:AdamW",  # fused
        "torch.optim:Adafactor",  # depends on the layout
        "torch.optim:LBFGS",  # one group, and a closure
        "pytorch_optimizer:SophiaH",  # Hessian products
        "schedulefree:AdamWScheduleFree",  # `train` and `eval`
        "pytorch_optimizer:Kron",  # global random numbers
        "pytorch_optimizer:SAM",  # takes a class
        "pytorch_optimizer:Magma",  # takes an optimizer
        "pytorch_optimizer:AdamMini",  # takes a module
    ],
)
def test_a_class_agrees_with_its_twin(kind, tmp_path):
    result, evidence = census.outcome(kind, tmp_path)
    assert result == census.AGREES, evidence


@pytest.mark.parametrize("kind", ["torch.optim:Muon", "pytorch_optimizer:Muon"])
def test_a_muon_agrees_as_far_as_its_bfloat16_allows(kind, tmp_path):
    result, evidence = census.outcome(kind, tmp_path)
    assert result in (census.AGREES, census.AMPLIFIES) and float(evidence[:5]) < 0.02, evidence


@pytest.mark.parametrize("name", ["FTRL", "SPlus"])
def test_a_first_rate_of_zero_does_no_harm(name, tmp_path):
    assert census.bears_a_warm_up(f"pytorch_optimizer:{name}", tmp_path)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("torch.optim:SparseAdam", "needs sparse gradients"),
        ("pytorch_optimizer:LOMO", "needs hooks in PyTorch's backward pass"),
        ("pytorch_optimizer:DistributedMuon", "process group"),
        ("pytorch_optimizer:GSAM", "a PyTorch model"),
        ("pytorch_optimizer:LoRARite", "changed no weight"),
    ],
)
def test_a_class_that_cannot_work_is_refused_with_the_reason(kind, reason, tmp_path):
    result, evidence = census.outcome(kind, tmp_path)
    assert result == census.REFUSED and reason in evidence
