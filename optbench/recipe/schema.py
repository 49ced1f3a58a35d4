"""The typed settings of a recipe. Each default has its one home here."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    create_model,
    field_validator,
    model_validator,
)

from optbench.common.metrics import Goal
from optbench.common.phrases import listing

MAX_RUNS = 20_000
ADAPTIVE_CAP, START_TRIALS = 64, 8
USUAL_MODIFIERS = {"hyperball": 0.018, "average": 0.99}
RUN_LENGTHS = ("steps", "epochs", "examples", "tokens", "tokens_per_parameter", "seconds")
MAX_SEED = 10**9 - 1  # tuning seeds start above this, so no final run can share one


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _duration(value: Any) -> int | str:
    if isinstance(value, str):
        percentage = re.fullmatch(r"(\d+\.?\d*) ?%", value.strip())
        if percentage and float(percentage[1]) <= 100:
            return f"{float(percentage[1]):g}%"
    elif type(value) in (int, float) and 0 <= value < 2**31 and value == int(value):
        return int(value)
    raise ValueError("should be a whole number of steps, or a percentage such as 10%")


def _duration_or_share(value: Any) -> int | str | float:
    if isinstance(value, float) and 0 < value < 1:
        return value
    if isinstance(value, float) and value == 1:
        raise ValueError("could be one step or the whole run, so write 1 or 100%")
    return _duration(value)


def _lower_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.lower()
    return value


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    return value


Real = Annotated[float, BeforeValidator(_no_flag)]
Whole = Annotated[int, BeforeValidator(_no_flag)]
Count = Annotated[Whole, Field(ge=1, lt=2**31)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Duration = Annotated[Any, PlainValidator(_duration)]
DurationOrShare = Annotated[Any, PlainValidator(_duration_or_share)]
_ANY_CASE = BeforeValidator(_lower_case)
_ONE_OR_MORE = BeforeValidator(_as_list)
RoleName = Annotated[
    Literal["linear", "conv", "head", "embedding", "norm", "bias", "other"], _ANY_CASE
]
ScheduleType = Literal["constant", "cosine", "linear", "noam", "wsd", "linear_from_zero", "auto"]
MupRule = Literal["adam", "sgd", "muon", "soap"]


def in_steps(duration: int | str | float, total_steps: int) -> int:
    """A number of steps, a percentage or a share of the run, as a number of steps."""
    if isinstance(duration, float):
        return max(round(duration * total_steps), 1)
    if isinstance(duration, str):
        return round(float(duration.removesuffix("%")) * total_steps / 100)
    return duration


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, value: Any) -> Any:
        if isinstance(value, str) and "type" in cls.model_fields:
            value = {"type": value}
        if not isinstance(value, dict):
            return value
        # A null means the default for our own keys, and is passed on as a plug-in's argument.
        result = {}
        for key, item in value.items():
            if item is not None or key not in cls.model_fields:
                result[key] = item
        if isinstance(result.get("type"), str) and ":" not in result["type"]:
            result["type"] = result["type"].lower().replace("-", "_")
        return result


class Component(Settings):
    """A built-in or a plug-in. The other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    type: str

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Schedule(Settings):
    """`auto` has the shape of `wsd`. Each optimizer tunes the lengths that it does not state."""

    type: ScheduleType = "constant"
    warmup: DurationOrShare = 0
    decay_steps: DurationOrShare | None = None
    end: Annotated[Real, Field(ge=0, le=1)] = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type in ("constant", "noam") and (self.end or self.decay_steps is not None):
            raise ValueError(f"of type {self.type} takes neither `end` nor `decay_steps`")
        if self.type == "noam" and self.warmup in (0, "0%"):
            raise ValueError("of type noam needs a `warmup`, where its rate peaks")
        return self


class Clip(Settings):
    global_norm: Positive | None = None
    value: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _off(cls, value: Any) -> Any:
        if value is False or value == "none":
            return {}
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.global_norm and self.value:
            raise ValueError("takes `global_norm` or `value`, not both")
        return self


class LossScale(Settings):
    initial: Positive = 65536.0
    growth_interval: Count = 2000
    growth_factor: Annotated[Real, Field(ge=1)] = 2.0
    backoff_factor: Annotated[Real, Field(gt=0, le=1)] = 0.5
    patience: Count = 1

    @model_validator(mode="before")
    @classmethod
    def _static(cls, value: Any) -> Any:
        if type(value) in (int, float):
            return {"initial": value, "growth_factor": 1, "backoff_factor": 1}
        if value == "dynamic":
            return {}
        return value


class Train(Settings):
    steps: Count | None = None
    epochs: Annotated[Positive, Field(lt=2**31)] | None = None
    examples: Annotated[Whole, Field(ge=1)] | None = None
    tokens: Annotated[Whole, Field(ge=1)] | None = None
    tokens_per_parameter: Annotated[Positive, Field(lt=2**31)] | None = None
    seconds: Annotated[Positive, Field(lt=2**31)] | None = None
    batch_size: Count = 32
    eval_every: Duration = "10%"
    eval_examples: Count | None = None
    order: Literal["shuffle", "shuffle_once", "fixed", "random"] = "shuffle"
    accumulate: Count = 1
    precision: Literal["float32", "bfloat16", "float16", "pure_float16"] = "float32"
    loss_scale: LossScale | None = None
    schedule: Schedule = Field(default_factory=Schedule)
    clip: Clip = Field(default_factory=Clip)
    select: Annotated[Literal["last", "best"], _ANY_CASE] = "last"
    patience: Count | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(getattr(self, key) is not None for key in RUN_LENGTHS) != 1:
            names = [f"`{key}`" for key in RUN_LENGTHS]
            raise ValueError(f"needs exactly one of {listing(names)}")
        if self.batch_size % self.accumulate:
            raise ValueError(
                f"has a `batch_size` of {self.batch_size}, which `accumulate: {self.accumulate}` "
                "does not divide"
            )
        if self.eval_every in (0, "0%"):
            raise ValueError("needs an `eval_every` above 0")
        return self

    def eval_interval(self, total_steps: int) -> int:
        return max(in_steps(self.eval_every, total_steps), 1)

    @property
    def scaling(self) -> LossScale | None:
        """The loss scaling in force: dynamic unless stated, where gradients are float16."""
        if self.loss_scale is None and self.precision in ("float16", "pure_float16"):
            return LossScale()
        return self.loss_scale


class Group(Settings):
    """Other keys than these go into a PyTorch optimizer's parameter group."""

    model_config = ConfigDict(extra="allow")
    match: Annotated[list[str], Field(min_length=1), _ONE_OR_MORE]
    weight_decay: NonNegative | None = None
    l2: NonNegative | None = None
    learning_rate_scale: NonNegative | None = None
    frozen: bool = False

    @model_validator(mode="after")
    def _only_frozen(self) -> Self:
        if self.frozen and (self.weight_decay or self.l2 or self.learning_rate_scale):
            raise ValueError("is `frozen`, so it takes no decay and no rate")
        return self


class Modifiers(Settings):
    """Changes that apply to any optimizer. `true` for a number means its usual value."""

    cautious: bool = False
    cautious_decay: bool = False
    hyperball: Positive | None = None  # the hidden matrices' peak rate
    average: Annotated[Real, Field(gt=0, lt=1)] | None = None  # the moving average's factor
    mup: Annotated[MupRule | None, _ANY_CASE] = None  # in place of its type's known rule

    @model_validator(mode="before")
    @classmethod
    def _usual(cls, value: Any) -> Any:
        value = switched_on(value)
        if not isinstance(value, dict):
            return value
        for key, usual in USUAL_MODIFIERS.items():
            if value.get(key) is True:
                value[key] = usual
            elif value.get(key) is False:
                value[key] = None
        return value

    @property
    def take_decay(self) -> bool:
        """Whether they need the optimizer's step without its decay."""
        return self.cautious or self.cautious_decay

    @property
    def change_step(self) -> bool:
        return self.take_decay or self.hyperball is not None


def switched_on(modifiers: Any) -> Any:
    """A name, or a list of names and mappings, as one mapping."""
    if isinstance(modifiers, list):
        items = modifiers
    else:
        items = [modifiers]
    switched = {}
    for item in items:
        if isinstance(item, str):
            item = {item: True}
        if not isinstance(item, dict):
            return modifiers  # which validation will refuse
        for name, value in item.items():
            switched[re.sub("[- ]", "_", str(name).lower())] = value
    return switched


# The key is a reserved word, so that no plug-in can have an argument of that name.
if TYPE_CHECKING:
    _Modifiable = Component
else:
    _Modifiable = create_model(
        "_Modifiable", __base__=Component, **{"with": (Modifiers, Field(default_factory=Modifiers))}
    )


class OptimizerSettings(_Modifiable):
    """One point of an optimizer's search space. The named keys belong to the runner."""

    learning_rate: NonNegative
    weight_decay: NonNegative = 0.0
    l2: NonNegative = 0.0
    outer_rate_scale: Positive | None = None  # for the tensors that are not hidden matrices
    layer_decay: Annotated[Real, Field(gt=0, le=1)] | None = None
    groups: list[Group] = []
    schedule: Schedule | None = None
    clip: Clip | None = None

    @property
    def modifiers(self) -> Modifiers:
        modifiers: Modifiers = getattr(self, "with")
        return modifiers


class Tune(Settings):
    # By default, what the optimizers need.
    method: Annotated[Literal["adaptive", "halton"] | None, _ANY_CASE] = None
    trials: Annotated[Count, Field(le=MAX_RUNS)] = 8
    start_trials: Annotated[Count, Field(le=MAX_RUNS)] = START_TRIALS
    repeats: Annotated[Count, Field(le=1000)] = 1
    seed: Annotated[Whole, Field(ge=0, lt=10**6)] = 0
    workload: str | None = None  # the only one that is searched

    def adaptive(self) -> "Tune":
        """These settings under the adaptive method, whose `trials` has another default."""
        changes: dict[str, Any] = {"method": "adaptive"}
        if "trials" not in self.model_fields_set:
            changes["trials"] = ADAPTIVE_CAP
        return self.model_copy(update=changes)


class Expectation(Settings):
    workload: str | None = None
    optimizer: str
    metric: str | None = None
    statistic: str = "mean"
    unit: Literal["percent", "epochs"] | None = None
    value: Real
    tolerance: NonNegative
    source: str = ""
    note: str = ""
    claim: bool = False


class MetricSettings(Component):
    """A metric of the user's own. The other keys are its function's arguments."""

    goal: Annotated[Goal | None, _ANY_CASE] = None


class InitFrom(Settings):
    """Where the first weights come from. `optimizer`, `seed` and `workload` pick a study's run."""

    path: Annotated[str, Field(min_length=1)]
    optimizer: str | None = None
    seed: Whole | None = None
    workload: str | None = None
    new: Annotated[list[str], _ONE_OR_MORE] = []  # tensors that keep their random start
    ignore: Annotated[list[str], _ONE_OR_MORE] = []  # stored tensors that the model lacks


class Parametrization(Settings):
    """`base` holds the model's keys at the width where μP changes nothing."""

    type: Literal["standard", "mup"] = "standard"
    base: dict[str, Any] = {}

    @model_validator(mode="after")
    def _has_a_base(self) -> Self:
        if self.type == "mup" and not self.base:
            raise ValueError("of type mup needs a `base`, as in `base: {width: 32}`")
        if self.base and "type" not in self.model_fields_set:
            raise ValueError("has a `base`, so it needs `type: mup`")
        return self


class WorkloadSection(Settings):
    """The keys that an entry of `workloads` may change."""

    data: Component
    model: Component
    loss: Component = Field(default_factory=lambda: Component(type="cross_entropy"))
    roles: dict[str, RoleName] = {}  # by a glob on the tensors' paths
    init_from: InitFrom | None = None
    parametrization: Parametrization = Field(default_factory=Parametrization)
    metrics: dict[str, MetricSettings] = {}
    train: Train
    optimizers: Annotated[dict[str, Any], Field(min_length=1)]
    baseline: str | None = None
    metric: str = "val_loss"
    goal: Goal | None = None
    target: Real | None = None
    warm_start: Annotated[list[str], _ONE_OR_MORE] = []  # earlier workloads, the nearest first


class StudySection(Settings):
    """The keys that hold for a whole recipe."""

    name: str
    description: str = ""
    tune: Tune = Field(default_factory=Tune)
    seeds: list[Annotated[Whole, Field(ge=0, le=MAX_SEED)]] = [0, 1, 2, 3, 4]
    expect: list[Expectation] = []
    reuse: Annotated[list[Annotated[str, Field(min_length=1)]], _ONE_OR_MORE] = []
    tuned_baselines: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("name")
    @classmethod
    def _a_folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w .,+=@()-]*", name) or len(name.encode()) > 200:
            raise ValueError("becomes one folder's name, so use letters, digits, `_` and `-`")
        return name

    @field_validator("seeds", mode="before")
    @classmethod
    def _listed(cls, seeds: Any) -> Any:
        if type(seeds) in (int, float) and 1 <= seeds <= MAX_RUNS and seeds == int(seeds):
            return list(range(int(seeds)))
        if not isinstance(seeds, list) or not seeds:
            raise ValueError(f"should be a count from 1 to {MAX_RUNS:,}, or a list of seeds")
        return seeds

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("lists a seed twice")
        return seeds
