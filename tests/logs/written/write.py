"""Have real tools write the logs in this folder, and record what each reports of its runs.

Every tool trains a tiny model with two optimizers and two seeds, and evaluates it four times.
The run of sgd with seed 1 is interrupted after its third evaluation and resumed from the
checkpoint of its second. `reported.json` holds each run's last validation loss in training, as
the tool's own interface gives it.

To write the logs again, in an environment of their own:

    pip install torch lightning keras transformers accelerate tensorboard mlflow
    python write.py lightning lightning_tensorboard keras transformers tensorboard
    python write.py mlflow_files mlflow_database

and in a second one, since the other tools behave differently where they find TensorFlow:

    pip install tensorflow-cpu tensorboard
    KERAS_BACKEND=tensorflow python write.py keras_tensorboard
"""

import json
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
RATES = {"adamw": 0.03, "sgd": 0.5}
RUNS = [(optimizer, seed) for optimizer in RATES for seed in (0, 1)]
INTERRUPTED = ("sgd", 1)
EPOCHS = 4
BATCH = 16
STEPS = 4  # In an epoch.
WEIGHTS = {".bin", ".ckpt", ".keras", ".pt", ".pth", ".safetensors"}
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LOGNAME": "user",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NO_GCE_CHECK": "true",
    "OMP_NUM_THREADS": "1",
}


class Interruption(Exception):
    """What ends a run before its time."""


def data(seed):
    """Return the training, validation and test splits of a noisy linear classification."""
    rng = np.random.default_rng(seed)
    size = BATCH * STEPS
    x = rng.normal(size=(3, size, 4)).astype("float32")
    y = (x @ rng.normal(size=4) + 0.5 * rng.normal(size=(3, size)) > 0).astype("int64")
    return list(zip(x, y, strict=True))


def loaders(seed):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    splits = [TensorDataset(*map(torch.from_numpy, split)) for split in data(seed)]
    return [DataLoader(split, BATCH, shuffle=split is splits[0]) for split in splits]


def network():
    from torch import nn

    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def torch_optimizer(name, parameters, lr):
    from torch import optim

    return {"adamw": optim.AdamW, "sgd": optim.SGD}[name](parameters, lr=lr)


def report(package, metric, results):
    runs = {optimizer: {} for optimizer in RATES}
    for (optimizer, seed), result in results.items():
        runs[optimizer][seed] = result
    return {"tool": package, "version": version(package), "metric": metric, "runs": runs}


def write_lightning(tensorboard):
    import lightning
    from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
    from torch.nn.functional import cross_entropy

    class Classifier(lightning.LightningModule):
        def __init__(self, optimizer, lr, seed):
            super().__init__()
            self.save_hyperparameters()
            self.network = network()

        def measure(self, batch, split):
            x, y = batch
            logits = self.network(x)
            loss = cross_entropy(logits, y)
            self.log(f"{split}_loss", loss)
            self.log(f"{split}_acc", (logits.argmax(1) == y).float().mean())
            return loss

        def training_step(self, batch):
            return self.measure(batch, "train")

        def validation_step(self, batch):
            self.measure(batch, "val")

        def test_step(self, batch):
            self.measure(batch, "test")

        def configure_optimizers(self):
            return torch_optimizer(self.hparams.optimizer, self.parameters(), self.hparams.lr)

    class Interrupt(lightning.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.current_epoch == 3:
                raise Interruption

    def start(optimizer, seed, *callbacks):
        lightning.seed_everything(seed)
        trainer = lightning.Trainer(
            max_epochs=EPOCHS,
            logger=TensorBoardLogger(".") if tensorboard else CSVLogger(".", name=optimizer),
            callbacks=[LearningRateMonitor(), ModelCheckpoint(every_n_epochs=2), *callbacks],
            log_every_n_steps=2,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        return trainer, Classifier(optimizer, RATES[optimizer], seed)

    results = {}
    for optimizer, seed in RUNS:
        train, validation, test = loaders(seed)
        checkpoint = None
        if (optimizer, seed) == INTERRUPTED:
            trainer, model = start(optimizer, seed, Interrupt())
            with suppress(Interruption):
                trainer.fit(model, train, validation)
            checkpoint = trainer.checkpoint_callback.best_model_path
        trainer, model = start(optimizer, seed)
        trainer.fit(model, train, validation, ckpt_path=checkpoint)
        results[optimizer, seed] = {
            "value": trainer.callback_metrics["val_loss"].item(),
            "global_step": trainer.global_step,
            "current_epoch": trainer.current_epoch,
        }
        trainer.test(model, test, verbose=False)
    return report("lightning", "val_loss", results)


def write_keras(tensorboard):
    import keras

    class Checkpoint(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                self.model.save("last.keras")
            if epoch == 3:
                raise Interruption

    def fit(model, optimizer, seed, *callbacks, initial_epoch=0):
        name = f"{optimizer}_seed{seed}"
        if tensorboard:
            logger = keras.callbacks.TensorBoard(name)
        else:
            logger = keras.callbacks.CSVLogger(f"{name}.csv", append=initial_epoch > 0)
        train, validation, _ = data(seed)
        return model.fit(
            *train,
            validation_data=validation,
            validation_freq=2 if (optimizer, seed) == ("adamw", 1) else 1,
            batch_size=BATCH,
            epochs=EPOCHS,
            initial_epoch=initial_epoch,
            callbacks=[logger, *callbacks],
            verbose=0,
        )

    results = {}
    for optimizer, seed in RUNS:
        keras.utils.set_random_seed(seed)
        model = keras.Sequential(
            [keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2, "softmax")]
        )
        kind = {"adamw": keras.optimizers.AdamW, "sgd": keras.optimizers.SGD}[optimizer]
        model.compile(
            kind(RATES[optimizer]), "sparse_categorical_crossentropy", metrics=["accuracy"]
        )
        initial_epoch = 0
        if (optimizer, seed) == INTERRUPTED:
            with suppress(Interruption):
                fit(model, optimizer, seed, Checkpoint())
            model, initial_epoch = keras.models.load_model("last.keras"), 2
        history = fit(model, optimizer, seed, initial_epoch=initial_epoch)
        results[optimizer, seed] = {
            "value": history.history["val_loss"][-1],
            "epoch": history.epoch[-1],
        }
    return report("keras", "epoch_loss" if tensorboard else "val_loss", results)


def write_transformers():
    import transformers

    class Interrupt(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 3 * STEPS:
                raise Interruption

    def examples(x, y):
        tokens = np.digitize(x, [-1, 0, 1]) + 4 * np.arange(4) + 1
        return [{"input_ids": t, "label": int(c)} for t, c in zip(tokens.tolist(), y, strict=True)]

    def accuracy(output):
        return {"accuracy": (output.predictions.argmax(1) == output.label_ids).mean()}

    def start(optimizer, seed, *callbacks):
        transformers.set_seed(seed)
        config = transformers.BertConfig(
            vocab_size=17,
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=8,
            max_position_embeddings=4,
            initializer_range=0.3,
        )
        arguments = transformers.TrainingArguments(
            output_dir=f"{optimizer}-seed{seed}",
            optim={"adamw": "adamw_torch", "sgd": "sgd"}[optimizer],
            learning_rate=RATES[optimizer],
            seed=seed,
            num_train_epochs=EPOCHS,
            per_device_train_batch_size=BATCH,
            logging_steps=2,
            eval_strategy="steps",
            eval_steps=STEPS,
            save_steps=2 * STEPS,
            load_best_model_at_end=optimizer == "sgd",
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        )
        train, validation, _ = data(seed)
        return transformers.Trainer(
            transformers.BertForSequenceClassification(config),
            arguments,
            train_dataset=examples(*train),
            eval_dataset=examples(*validation),
            compute_metrics=accuracy,
            callbacks=list(callbacks),
        )

    results = {}
    for optimizer, seed in RUNS:
        resume = (optimizer, seed) == INTERRUPTED
        if resume:
            with suppress(Interruption):
                start(optimizer, seed, Interrupt()).train()
        trainer = start(optimizer, seed)
        output = trainer.train(resume_from_checkpoint=resume)
        last = [entry for entry in trainer.state.log_history if "eval_loss" in entry][-1]
        result = {"value": last["eval_loss"], "step": last["step"], "epoch": last["epoch"]}
        if optimizer == "sgd":
            trainer.save_model()
            trainer.save_metrics("train", output.metrics)
            metrics = trainer.evaluate()
            trainer.save_metrics("eval", metrics)
            trainer.save_state()
            result["value_after_loading_best"] = metrics["eval_loss"]
        results[optimizer, seed] = result
    return report("transformers", "eval_loss", results)


def train_by_hand(optimizer, seed, log, *, interrupt=False, resume=False):
    """Train in a plain loop that calls `log(name, value, step)`, and return the model."""
    import torch
    from torch.nn.functional import cross_entropy

    torch.manual_seed(seed)
    train, validation, _ = loaders(seed)
    model = network()
    update = torch_optimizer(optimizer, model.parameters(), RATES[optimizer])
    step = 0
    if resume:
        weights, state, step = torch.load("last.pt")
        model.load_state_dict(weights)
        update.load_state_dict(state)
    for epoch in range(step // STEPS, EPOCHS):
        if interrupt and epoch == 3:
            raise Interruption
        for x, y in train:
            loss = cross_entropy(model(x), y)
            update.zero_grad()
            loss.backward()
            update.step()
            step += 1
            log("train/loss", loss.item(), step)
        x, y = validation.dataset.tensors
        log("val/loss", cross_entropy(model(x), y).item(), step)
        log("val/acc", (model(x).argmax(1) == y).float().mean().item(), step)
        if epoch == 1:
            torch.save((model.state_dict(), update.state_dict(), step), "last.pt")
    return model


def write_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    results = {}
    for optimizer, seed in RUNS:
        folder = f"{optimizer}/seed{seed}"
        resume = (optimizer, seed) == INTERRUPTED
        if resume:
            with suppress(Interruption), SummaryWriter(folder) as writer:
                train_by_hand(optimizer, seed, writer.add_scalar, interrupt=True)
        with SummaryWriter(folder, purge_step=2 * STEPS + 1 if resume else None) as writer:
            model = train_by_hand(optimizer, seed, writer.add_scalar, resume=resume)
            writer.add_histogram("weights", model[0].weight, EPOCHS * STEPS)
            writer.add_text("notes", f"{optimizer} at {RATES[optimizer]}", EPOCHS * STEPS)
        events = EventAccumulator(folder).Reload().Scalars("val/loss")
        results[optimizer, seed] = {
            "value": events[-1].value,
            "step": events[-1].step,
            "history": [[event.step, event.value] for event in events],
        }
    return report("tensorboard", "val/loss", results)


def write_mlflow(database):
    import mlflow
    from mlflow.store.tracking.file_store import FileStore
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    # Left to itself, MLflow records an absolute path as every experiment's artifact location.
    artifacts = "mlflow-artifacts:/"
    uri = "sqlite:///mlflow.db" if database else "mlruns"
    store = (SqlAlchemyStore if database else FileStore)(uri, artifacts)
    store.create_experiment("optimizers")
    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment("optimizers")
    client = mlflow.MlflowClient()

    def train(optimizer, seed, run_id=None, interrupt=False):
        with suppress(Interruption), mlflow.start_run(run_id=run_id) as run:
            mlflow.log_params({"optimizer": optimizer, "lr": RATES[optimizer], "seed": seed})
            train_by_hand(
                optimizer, seed, mlflow.log_metric, interrupt=interrupt, resume=bool(run_id)
            )
        return run.info.run_id

    results = {}
    for optimizer, seed in RUNS:
        interrupt = (optimizer, seed) == INTERRUPTED
        run_id = train(optimizer, seed, interrupt=interrupt)
        if interrupt:
            train(optimizer, seed, run_id)
        history = client.get_metric_history(run_id, "val/loss")
        results[optimizer, seed] = {
            "value": client.get_run(run_id).data.metrics["val/loss"],
            "step": max(metric.step for metric in history),
            "history": [[metric.step, metric.value] for metric in history],
            "run_id": run_id,
        }
    deleted = train("adamw", 2)
    mlflow.delete_run(deleted)
    if database:
        with closing(sqlite3.connect("mlflow.db")) as connection:
            # Most of the file is the one page of each empty table and index.
            connection.executescript("PRAGMA page_size = 1024; VACUUM")
    return report("mlflow", "val/loss", results) | {"deleted_run_id": deleted}


WRITERS = {
    "lightning": partial(write_lightning, tensorboard=False),
    "lightning_tensorboard": partial(write_lightning, tensorboard=True),
    "keras": partial(write_keras, tensorboard=False),
    "keras_tensorboard": partial(write_keras, tensorboard=True),
    "transformers": write_transformers,
    "tensorboard": write_tensorboard,
    "mlflow_files": partial(write_mlflow, database=False),
    "mlflow_database": partial(write_mlflow, database=True),
}


def keep(source, target, host):
    """Copy all but the weights. TensorFlow names its files after the real host, from C++."""
    shutil.rmtree(target, ignore_errors=True)
    for path in source.rglob("*"):
        if path.is_file() and path.suffix not in WEIGHTS:
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy.with_name(copy.name.replace(f".{host}.", ".host.")))


def main():
    os.environ.update(ENVIRONMENT)
    os.environ.setdefault("KERAS_BACKEND", "torch")
    host = socket.gethostname()
    socket.gethostname = lambda: "host"
    sys.argv[0] = "train.py"  # MLflow records it, and the repository around it.
    record = HERE / "reported.json"
    for folder in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            result = WRITERS[folder]()
            keep(Path(scratch), HERE / folder, host)
        reported = json.loads(record.read_text()) if record.exists() else {}
        record.write_text(json.dumps(reported | {folder: result}, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
