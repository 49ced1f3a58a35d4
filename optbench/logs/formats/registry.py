"""Every format. The first that recognises a file reads it, and outranks later ones in a run."""

from optbench.logs.formats import (
    algoperf,
    csv_table,
    hugging_face,
    json_lines,
    mlflow,
    modded_nanogpt,
    own_table,
    parquet_table,
    tensorboard_csv,
    tensorboard_events,
    unread,
    wandb,
)

FORMATS = (
    own_table.FORMAT,
    hugging_face.FORMAT,
    algoperf.FORMAT,
    mlflow.FILES,
    mlflow.DATABASE,
    modded_nanogpt.FORMAT,
    tensorboard_csv.FORMAT,
    wandb.FORMAT,
    csv_table.FORMAT,
    parquet_table.FORMAT,
    json_lines.FORMAT,
    tensorboard_events.FORMAT,
    *unread.FORMATS,
)
