"""What `mpips tune` searches by default. This file is only data, and `choices.py` fits it to a job.

A key is left out where it cannot act: `model.KEY` if the trial's model takes no such argument, `data.bins` without
binned columns, and so on. The job's own value of a key is always among the choices.
"""

MODELS = ["wide_deep", "deepfm", "tabular", "dcn_v2", "dnn"]
"""Each suits any columns, and is tried in place of the others."""
MODELS_FOR_SEVERAL_LABELS = ["mmoe", "ple"]
REPLACED_MODELS = ["lr", "fm", "dlrm"]
"""These give way to the models above too. Any other model was chosen for a purpose, and stays."""

VALUES: dict[str, list[object]] = {
    "model.embedding_dim": [4, 8, 16, 32, 64],
    "model.hidden": [[32], [64, 32], [128, 64], [128, 128], [256, 128], [256, 256, 128], [512, 256, 128]],
    "model.dropout": [0.0, 0.1, 0.2, 0.3, 0.5],
    "model.embedding_dropout": [0.0, 0.1, 0.2, 0.5],
    "model.frequencies": [2, 4, 8],
    "model.batch_norm": [False, True],
    "model.cross_layers": [1, 2, 3],
    "model.experts": [2, 4, 8],
    "model.temperature": [0.05, 0.1, 0.2, 0.4],
    "optimizer.dense.l2": [0.0, 1e-6, 1e-5, 1e-4, 1e-3],
    "optimizer.sparse.l2": [0.0, 1e-6, 1e-5, 1e-4, 1e-3],
    "train.plateau_factor": [0.7],
    "data.bins": [4, 8, 16, 32, 64, 128, 256],
    "tables.min_count": [1, 2, 5, 10],
}

FACTORS: dict[str, list[float]] = {
    "optimizer.dense.lr": [0.3, 1, 2, 4, 10],
    "optimizer.sparse.lr": [0.1, 0.3, 1, 2, 4],
    "optimizer.sparse.initial_accumulator": [0.01, 0.1, 1, 10],
    "train.batch_size": [0.5, 1, 2, 4],
}
"""Multiples of the job's own value, for the keys whose scale depends on the data or the optimizer."""

_TABULAR: dict[str, object] = {
    "model.name": "tabular",
    "model.hidden": [128, 128],
    "model.dropout": 0.3,
    "optimizer.dense.lr": 0.003,
    "optimizer.dense.l2": 1e-4,
    "train.plateau_factor": 0.8,
    "data.bins": 16,
}
STARTING_POINTS: list[dict[str, object]] = [
    {"model.embedding_dim": 16, "model.hidden": [256, 128], "train.plateau_factor": 0.7},
    _TABULAR,
    _TABULAR | {"model.batch_norm": True},
    {"model.name": "dcn_v2", "model.embedding_dim": 16, "model.hidden": [128, 64], "train.plateau_factor": 0.7},
    {"model.name": "deepfm", "model.embedding_dim": 16, "model.hidden": [128, 64], "optimizer.sparse.l2": 1e-5},
    {"model.dropout": 0.3, "optimizer.dense.l2": 1e-4, "optimizer.sparse.l2": 1e-4, "tables.min_count": 2},
]
"""Tried first, in this order. They may have any key and value; the other keys stay as the job has them."""

EARLY_STOPPING: dict[str, object] = {"train.patience": 5, "train.epochs": 50}
"""What all trials get if the job has no `train.patience`, so that each finds its own length."""

SMALL_BATCHES: dict[str, object] = {
    "model.name": MODELS[0],
    "model.dropout": 0.2,
    "train.batch_size": 256,
    "train.eval_every_steps": None,
    "optimizer.dense.name": "adam",
    "optimizer.dense.lr": 0.001,
    "optimizer.dense.l2": None,
    "optimizer.dense.decay_rate": None,
    "optimizer.dense.decay_steps": None,
    "optimizer.sparse.name": "adagrad",
    "optimizer.sparse.lr": 0.05,
    "optimizer.sparse.l2": None,
    "optimizer.sparse.initial_accumulator": 0.0001,
    "optimizer.sparse.decay_rate": None,
    "optimizer.sparse.decay_steps": None,
}
"""What all trials get if the job is `lr` with all rows in each step, which suits no other model. None removes a key."""
