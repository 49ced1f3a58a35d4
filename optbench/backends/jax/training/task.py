"""A workload made concrete: its model, its loss and the shapes of its data."""

import contextlib
import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.models.libraries.building import build_network
from optbench.backends.jax.models.libraries.network import Network, Variables, stats_of
from optbench.backends.jax.models.losses import cross_entropy
from optbench.backends.jax.models.registry import MODELS
from optbench.backends.jax.models.roles import with_stated
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.training.fingerprints import Probe
from optbench.backends.jax.training.precision import COMPUTE_DTYPES, cast
from optbench.backends.jax.training.probes import model_probe, scorer_probe
from optbench.backends.jax.training.scoring import (
    PERPLEXITY,
    own_metric,
    per_example,
    scorer,
    times_weights,
)
from optbench.backends.jax.training.starting_weights import starting_weights
from optbench.backends.jax.training.widening import Widened
from optbench.common import limits
from optbench.common.errors import InputError, OptbenchError
from optbench.common.metrics import METRICS
from optbench.data.dataset import Dataset, Weighted, values_of
from optbench.recipe import plugins
from optbench.recipe.arguments import SettingError, lookup
from optbench.recipe.plugin_inputs import Inputs
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.schema import Component
from optbench.store.spec import TaskSpec


@contextlib.contextmanager
def _section(name: str) -> Iterator[None]:
    """Attribute a complaint to one section of the recipe."""
    try:
        yield
    except InputError as error:
        key = f"{name}.{getattr(error, 'key', '')}".rstrip(".")
        raise SettingError(error.message, error.hint, key) from None


class Task:
    """Building one traces the model and the loss, so their errors come before any training.

    Attributes:
        variables: The shapes of the model's parameters and statistics.
        shapes: Those of its parameters alone.
        roles: Each parameter's role, such as `linear` or `bias`.
        inputs: What the plug-ins read while they were traced.
        start: The tensors of `init_from`, by their paths.
    """

    def __init__(self, spec: TaskSpec, dataset: Dataset) -> None:
        if dataset.fingerprint != spec.fingerprint:
            message = "the data on this machine differs from the data that the study began with"
            raise OptbenchError(message, "give every machine the same files")
        self.spec = spec
        self.dataset = dataset
        self.train = spec.train
        self.dtype = COMPUTE_DTYPES[self.train.precision]
        self._inputs, targets = dataset.train.take(np.zeros(2, np.int64))
        self.predictions_per_example = values_of(targets)[0].size
        self.predictions_per_batch = self.train.batch_size * self.predictions_per_example
        self.inputs = Inputs()
        self._widened: Widened | None = None
        with self._tracing("model", spec.model):
            found_roles = self._trace_model(values_of(targets))
        with _section("roles"):
            self.roles = with_stated(found_roles, self.shapes, spec.roles)
        if spec.mup_base:
            self._widened = self._widen(values_of(targets), spec.mup_base)
            self.roles = self._widened.roles
        self.start = {}
        if spec.init_from:
            with _section("init_from"):
                self.start = starting_weights(spec, self._network, self.variables, self.roles)
        self._prepare_scoring(self._outputs, targets)

    def _trace_model(self, targets: np.ndarray) -> Tree:
        """Build the model and note its shapes. Returns the roles that its layers suggest."""
        self._network = self._build_network(targets, self.spec.model.arguments)
        traced = self._network.trace(self._example)
        if not jax.tree.leaves(traced.roles):
            raise InputError("the model has no parameters", "give it a layer to train")
        self.recomputes_blocks = self._network.recomputes_blocks
        self._outputs = traced.outputs
        self.outputs_per_example = math.prod(traced.outputs.shape[1:])
        self.variables = traced.variables
        self.shapes = traced.variables["params"]
        self.has_stats = "batch_stats" in traced.variables
        self.parameters = sum(math.prod(tensor.shape) for tensor in jax.tree.leaves(self.shapes))
        limits.MODEL_PARAMETERS.check(self.parameters, None)
        if is_plugin(self.spec.model.type):
            self._probe_training()
        return traced.roles

    def _widen(self, targets: np.ndarray, base_widths: dict[str, Any]) -> Widened:
        """Build μP's base model, and return how this one differs from it."""
        model = self.spec.model
        with self._tracing("model", model, blamed="parametrization.base"):
            self._base = self._build_network(targets, model.arguments | base_widths)
            base_shapes = self._base.trace(self._example).variables["params"]
        with _section("parametrization"):
            return Widened(self.shapes, self.roles, base_shapes, self._outputs.shape[-1])

    @functools.cached_property
    def probes(self) -> dict[str, Probe]:
        """A probe for each of its plug-ins that has code of its own, by the plug-in's name."""
        split = self.dataset.train
        micro_batch = self.train.batch_size // self.train.accumulate
        probes = {}
        if plugins.planned(self.spec.model.type):
            probes["the model"] = model_probe(self, split, micro_batch)
        if plugins.planned(self.spec.loss.type):
            probe = scorer_probe(self.losses, self._outputs, split, micro_batch, trains=True)
            probes["the loss"] = probe
        for name, metric in self.spec.metrics.items():
            if plugins.planned(metric.type):
                score = functools.partial(self._score, name)
                probe = scorer_probe(score, self._outputs, split, micro_batch, trains=False)
                probes[f"the metric `{name}`"] = probe
        return probes

    def check_sampling(self, who: str) -> None:
        """Targets can be drawn from the model only where the loss is a known likelihood."""
        regresses = self.spec.loss.type == "squared_error" and self.dataset.num_classes is None
        if not (regresses or self.spec.loss.type == "cross_entropy"):
            losses = "`cross_entropy`, or `squared_error` on real targets"
            message = f"{who} samples targets from the model, which needs the loss {losses}"
            raise SettingError(message, "use `sophia_h`, which takes any loss", "type")

    def _prepare_scoring(self, outputs: Any, targets: Any) -> None:
        """Build the loss and the metrics, and trace them on outputs of this shape."""
        spec = self.spec
        classes = self.dataset.num_classes or 0
        labelled = classes > 0 and outputs.shape[:-1] == values_of(targets).shape
        # One output may be a logit or a probability, so no accuracy can be read from it.
        classifies = labelled and outputs.shape[-1] >= classes
        if labelled and not classifies and spec.loss.type == "cross_entropy":
            message = f"{outputs.shape[-1]} outputs are too few for {classes} classes"
            hint = "give the model a `num_classes` field, which is filled in"
            if self.dataset.tokens_per_example:
                hint = f"use the tokenizer that the model was made for, or {hint}"
            raise SettingError(message, hint, "model")
        with self._tracing("loss", spec.loss):
            self._loss = scorer(spec.loss, "loss", spec.identities.get("loss"))
            self._loss_widens = inspect.unwrap(self._loss) is cross_entropy
            jax.eval_shape(self.losses, outputs, targets)
        self.metrics = {name: m for name, m in METRICS.items() if classifies or not m.needs_classes}
        if spec.perplexity and classifies:
            self.metrics["perplexity"] = PERPLEXITY
        for name, settings in spec.metrics.items():
            section = f"metrics.{name}"
            with self._tracing(section, settings):
                function = scorer(settings, "metric", spec.identities[section])
                self.metrics[name] = own_metric(function)
                jax.eval_shape(functools.partial(self._score, name), outputs, targets)

    @contextlib.contextmanager
    def _tracing(self, section: str, part: Component, blamed: str = "") -> Iterator[None]:
        """Meanwhile, note what this part's plug-in reads, and blame errors on its section."""
        owner = section
        if section.startswith("metrics."):
            owner = "metric"
        identity = self.spec.identities.get(section)
        watched = plugins.watched(owner, part.type, identity, part.arguments.values())
        with _section(blamed or section), watched as read:
            yield
            self.inputs |= read()

    def _probe_training(self) -> None:
        """Trace training mode too, in which alone a model may read a file or import a module."""
        stats = stats_of(self.variables)
        # It may also need a real batch or a device's axis. Training will show a true error.
        with contextlib.suppress(Exception):
            jax.eval_shape(self.forward, self.shapes, stats, self._inputs, np.zeros(2, np.uint32))

    def _build_network(self, targets: np.ndarray, arguments: dict[str, Any]) -> Network:
        kind = self.spec.model.type
        model = lookup(kind, MODELS, "model", self.spec.identities.get("model"))
        if isinstance(self._inputs, dict) and not is_plugin(kind):
            message = f"`{kind}` takes one array, and the inputs are a dictionary"
            raise SettingError(message, "write the model as a plug-in", "type")
        outputs = self.dataset.num_classes or math.prod(targets.shape[1:])
        # An embedding reads past its end in silence, so it must cover the inputs too.
        vocabulary = max(outputs, self.dataset.input_tokens)
        stated = arguments.get("vocab_size")
        is_text = self.dataset.tokens_per_example
        if is_text and isinstance(stated, int) and stated < outputs:
            message = f"`vocab_size` is {stated:,}, and the data has {outputs:,} different tokens"
            hint = "remove it, and it is filled in; or use the model's own tokenizer"
            raise SettingError(message, hint, "vocab_size")
        offered = {
            "num_classes": outputs,
            "vocab_size": vocabulary,
            "context": self.dataset.tokens_per_example,
            "mup_base": self.spec.mup_base,
        }
        return build_network(model, arguments, offered)

    def _prepared(self, inputs: Any, dtype: Any) -> Any:
        """The inputs as the model gets them: standardised if the data asks, and in this format."""
        inputs = jax.tree.map(jnp.asarray, inputs)
        if self.dataset.mean is not None:
            mean = np.array(self.dataset.mean, np.float32, ndmin=inputs.ndim)
            std = np.array(self.dataset.std, np.float32, ndmin=inputs.ndim)
            inputs = (inputs.astype(jnp.float32) - mean) / std
        return cast(inputs, dtype)

    def _example(self) -> Any:
        return self._prepared(self._inputs, jnp.float32)

    def init(self, key: jax.Array) -> Variables:
        """The first weights and statistics for this key, before any of `init_from`."""
        drawn = self._network.init(key, self._example())
        if not self._widened:
            return drawn
        base = self._base.init(key, self._example())["params"]
        return {**drawn, "params": self._widened.started(drawn["params"], base)}

    def _scaled(self, outputs: jax.Array) -> jax.Array:
        if self._widened:
            return self._widened.scaled(outputs)
        return outputs

    def predict(self, variables: Variables, inputs: Any) -> jax.Array:
        """The outputs in evaluation mode."""
        variables = {**variables, "params": cast(variables["params"], self.dtype)}
        outputs = self._network.predict(variables, self._prepared(inputs, self.dtype))
        return cast(self._scaled(outputs), jnp.float32)

    def forward(
        self, params: Tree, stats: Variables, inputs: Any, key: jax.Array, **batch_norm: Any
    ) -> tuple[jax.Array, Variables]:
        """The outputs in training mode, in the model's own format, and the moved statistics."""
        variables = {**stats, "params": cast(params, self.dtype)}
        inputs = self._prepared(inputs, self.dtype)
        outputs, moved = self._network.forward(variables, inputs, key, **batch_norm)
        return self._scaled(outputs), moved

    def _losses(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        if not self._loss_widens:
            outputs = cast(outputs, jnp.float32)
        return self._loss(outputs, targets)

    def losses(self, outputs: jax.Array, targets: Any) -> jax.Array:
        """One loss per example, times any weights."""
        return per_example(self._losses(outputs, values_of(targets)), targets)

    def _score(self, name: str, outputs: jax.Array, targets: Any) -> jax.Array:
        measure = self.metrics[name].values
        if not isinstance(targets, Weighted):
            return measure(outputs, targets, self.losses(outputs, targets))
        values = measure(outputs, targets.values, self._losses(outputs, targets.values))
        # A sum, so that a count of right answers stays a whole number.
        return times_weights(values, targets.weights).sum(1)

    def scores(self, outputs: jax.Array, targets: Any) -> dict[str, jax.Array]:
        """Each metric's values by example. With weights, an example's weighted sum."""
        return {name: self._score(name, outputs, targets) for name in self.metrics}
