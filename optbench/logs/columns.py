"""What other tools' names for their columns mean."""

import re
import unicodedata
from collections.abc import Collection

KEYS = ("workload", "optimizer", "seed", "trial")
# In order of preference, where a log has several.
PROGRESS = (
    *("step", "global_step", "trainer/global_step", "train/global_step", "current_steps"),
    *("iteration", "iter", "training_iteration", "_step", "epoch"),
)
TAG_COLUMNS = ("tag", "metric", "metric_name", "key", "variable")
SPLIT_COLUMNS = ("split", "mode", "stage", "phase", "set")
_HELD_OUT = ("val", "valid", "validation", "eval", "dev", "test")
SPLITS = (*_HELD_OUT, "train", "training")
_NOT_METRICS = {
    *("run", "step", "eval", "epoch", "examples", "tokens", "repeat", "index"),
    *("batch_size", "parameters"),
    *("train_seconds", "wall_seconds", "time", "time_s", "unnamed:_0", "hp_metric"),
    *("learning_rate", "lr", "grad_norm", "unclipped_share", "loss_scale", "skipped_steps"),
}
_HOUSEKEEPING = re.compile(r"(^|[/_])lr([/_]|$)|(runtime|_per_second|num_examples|n_parameters)$")


def column_name(header: object) -> str:
    """A header without its case and spacing: `Val Loss` is `val_loss`."""
    name = unicodedata.normalize("NFKC", str(header)).replace("\ufeff", "").strip().strip('"')
    return re.sub(r"[\s-]+", "_", name.lower())


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def progress(names: Collection[str]) -> str | None:
    """The column that counts steps or epochs, if there is one."""
    return next((name for name in PROGRESS if name in names), None)


def is_metric(name: str) -> bool:
    return name not in _NOT_METRICS


def is_housekeeping(name: str) -> bool:
    """True of a rate, a speed or a count, which is compared only where there is nothing else."""
    return name in PROGRESS or bool(_HOUSEKEEPING.search(name))


def rank(name: str) -> int:
    """A metric's place as the default: validation first, then the test set, then the rest."""
    own_words = words(name)
    for place, split in enumerate(_HELD_OUT):
        if split in own_words:
            return place
    return len(_HELD_OUT)


def is_held_out(name: str) -> bool:
    return rank(name) < len(_HELD_OUT)


def is_training(name: str) -> bool:
    """True of `train/box_loss`, and of `loss`, which most tools use for the training loss."""
    if is_held_out(name):
        return False
    return is_whole_loss(name) or not {"train", "training"}.isdisjoint(words(name))


def is_whole_loss(name: str) -> bool:
    """True of `val/loss` and `Loss/train`, and not of one term, such as `val/cls_loss`."""
    return set(words(name)) - {*SPLITS, "epoch", "step", "avg", "mean", "total"} == {"loss"}


def in_split(split: str, name: str) -> str:
    """A metric's name once its split, which was written elsewhere, is part of it."""
    stays = set(words(name)) & set(SPLITS) or name in PROGRESS or not is_metric(name)
    if stays:
        return name
    return f"{split}_{name}"
