"""NorMuon, Scion, MARS and Kron against pytorch-optimizer, and where the two part."""

import jax
import numpy as np
import pytest
from optim.peers import (
    HIDDEN,
    PARAMS,
    assert_same,
    iterate_in_float64,
    library,
    path_of,
    torch_path,
)

from optbench.backends.jax.optim.kron import normal_like

RATE = {"learning_rate": 0.02, "weight_decay": 0.1}


def gaps(ours, theirs):
    return {name: np.abs(ours[name] - theirs[name]).max() for name in ours}


def their_muon(kind, **settings):
    def build(tensors):
        adam = {"use_muon": False, "lr": 0.003, "eps": 1e-8}
        groups = [
            {"params": [tensors[name] for name in HIDDEN], "use_muon": True, "weight_decay": 0.1},
            {"params": [tensors["head"]], "weight_decay": 0.1, **adam},
            {"params": [tensors["bias"]], "weight_decay": 0.0, **adam},
        ]
        return kind(groups, lr=0.02, foreach=False, **settings)

    return torch_path(build)


@pytest.mark.parametrize(
    ("kind", "ours", "theirs"),
    [
        ("Muon", {}, {}),
        ("NorMuon", {"average_over": "inputs"}, {}),
        (
            "NorMuon",
            {"average_over": "inputs", "nesterov": False, "beta": 0.8, "b2": 0.5, "ns_steps": 3},
            {"nesterov": False, "momentum": 0.8, "beta2": 0.5, "ns_steps": 3},
        ),
    ],
)
def test_muon_and_normuon_agree(monkeypatch, kind, ours, theirs):
    peer = getattr(library(), kind)
    iterate_in_float64(monkeypatch, peer)
    found = path_of(type=kind.lower(), adam_learning_rate=0.003, **RATE, **ours)
    assert_same(found, their_muon(peer, **theirs), 1e-7)


def test_normuons_default_parts_from_the_authors_only_where_a_layer_narrows(monkeypatch):
    iterate_in_float64(monkeypatch, peer := library().NorMuon)
    found = gaps(path_of(type="normuon", adam_learning_rate=0.003, **RATE), their_muon(peer))
    assert min(found.pop("tall"), found.pop("conv")) > 1e-3 and max(found.values()) < 1e-7


def their_scion(monkeypatch, floor, beta=0.95, sign_beta=0.95, ratio=0.2):
    iterate_in_float64(monkeypatch, peer := library().SCION)
    from pytorch_optimizer.optimizer.scion import LMONorm

    def build(tensors):
        spectral = {"norm_type": LMONorm.SPECTRAL, "norm_kwargs": {"max_scale": floor}}
        sign = {"norm_type": LMONorm.SIGN, "norm_kwargs": {"normalize": False}}
        sign |= {"lr": ratio * 0.02, "momentum": 1 - sign_beta}
        # Its sign takes only matrices.
        tensors["bias"].data = tensors["bias"].data[None]
        groups = [
            {"params": [tensors[name] for name in HIDDEN], **spectral},
            {"params": [tensors["head"]], **sign},
            {"params": [tensors["bias"]], "weight_decay": 0.0, **sign},
        ]
        return peer(groups, lr=0.02, momentum=1 - beta, weight_decay=0.1, foreach=False)

    return torch_path(build)


def test_scion_agrees_given_marins_norms(monkeypatch):
    assert_same(path_of(type="scion", **RATE), their_scion(monkeypatch, True), 1e-7)
    ours = path_of(type="scion", beta=0.8, sign_beta=0.5, sign_rate_ratio=0.5, **RATE)
    assert_same(ours, their_scion(monkeypatch, True, 0.8, 0.5, 0.5), 1e-7)


def test_scion_parts_from_the_papers_scale_only_where_a_layer_narrows(monkeypatch):
    found = gaps(path_of(type="scion", **RATE), their_scion(monkeypatch, False))
    assert min(found.pop("tall"), found.pop("conv")) > 1e-3 and max(found.values()) < 1e-7


def their_mars(eps, corrected, optimize_1d=False, gamma=0.025, vector_rate=0.02):
    peer = library().MARS

    def build(tensors):
        matrices = [tensor for name, tensor in tensors.items() if name != "bias"]
        groups = [{"params": matrices}, {"params": [tensors["bias"]], "weight_decay": 0.0}]
        settings = {"optimize_1d": optimize_1d, "gamma": gamma, "eps": eps, "foreach": False}
        rates = {"lr": 0.02, "lr_1d": vector_rate, "weight_decay": 0.1, "weight_decay_1d": 0.0}
        return peer(groups, **rates, **settings)

    def correct(optimizer, count):
        factors = 0.99, 0.99 if optimize_1d else 0.95
        for group, b2 in zip(optimizer.param_groups, factors, strict=True):
            group["eps"] = eps * np.sqrt(1 - b2**count)

    return torch_path(build, correct if corrected else None)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"adam_learning_rate": 0.003}, {"vector_rate": 0.003}),
        ({"optimize_1d": True, "gamma": 0.1}, {"optimize_1d": True, "gamma": 0.1}),
    ],
)
def test_mars_agrees_once_eps_is_added_where_the_authors_add_it(ours, theirs):
    """The library adds `eps` before the bias correction, and the authors add it after."""
    found = path_of(type="mars", eps=0.01, **RATE, **ours)
    assert_same(found, their_mars(0.01, True, **theirs), 1e-9)
    assert min(gaps(found, their_mars(0.01, False, **theirs)).values()) > 1e-3


def their_kron(monkeypatch, **settings):
    """It is handed the built-in's probes."""
    peer, probes = library().Kron, []
    import torch

    def next_probes(optimizer, count):
        with jax.enable_x64():
            drawn = normal_like(jax.random.fold_in(jax.random.PRNGKey(0), count), PARAMS)
        probes[:] = [torch.tensor(np.array(probe)) for probe in drawn.values()]

    def build(tensors):
        given = {"lr": 0.02, "weight_decay": 0.1, "precondition_dtype": torch.float64}
        return peer(list(tensors.values()), balance_prob=0.0, **given, **settings)

    monkeypatch.setattr(torch, "randn_like", lambda *_, **__: probes.pop(0))
    return torch_path(build, next_probes, as_matrices=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        (
            {"b1": 0.5, "precondition_frequency": 4, "max_precond_dim": 5},
            {"momentum": 0.5, "pre_conditioner_update_probability": 0.25, "max_size_triangular": 5},
        ),
    ],
)
def test_kron_agrees_without_the_damping_that_the_library_lacks(monkeypatch, ours, theirs):
    # The library solves in float32, and adds 1e-6 to the RMS that it caps.
    found = path_of(type="kron", damping=0, **RATE, **ours)
    assert_same(found, their_kron(monkeypatch, **theirs), 1e-6)
