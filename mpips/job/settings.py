"""The job file's sections, but for [data] and a federation's.

The types, defaults and docstrings here also generate docs/job.md. Run `make docs` after changing them.
"""

import fnmatch
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, ConfigDict, Field, field_serializer, field_validator, model_validator

from mpips.errors import JobError, suggest
from mpips.job import limits
from mpips.job.data import DataSettings
from mpips.job.section import FileName, Names, Section, as_list
from mpips.schema import BUCKETS

Count = Annotated[int, Field(ge=1, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
LossName = Literal["logloss", "mse"]
Precision = Literal["full", "tf32", "bf16"]

# The optimizers that a job can name. To add one, add its name here, and give it a default learning rate below.
DenseOptimizerName = Literal["sgd", "adagrad", "adam"]
SparseOptimizerName = Literal["sgd", "adagrad", "rowwise_adagrad", "adam"]

_USUAL_LR = 0.001
_DENSE_LRS = {"adagrad": 0.01}
_SPARSE_LRS = {"adagrad": 0.05, "rowwise_adagrad": 0.05}
"""The default learning rates, by optimizer name, that differ from `_USUAL_LR`."""

_MOST_COUNTED_IDS = 10_000_000
_COUNTED_IDS_PER_ROW = 10

_TOP_K = (10, 50)

_WITHOUT_GPUS = 'without trainers or workers that have device = "gpu"'


class ModelSettings(Section):
    """What to compute. Every other key is a keyword argument of the model's function."""

    model_config = ConfigDict(extra="allow")

    name: Any = "wide_deep"
    """A built-in model, `"file.py:function"`, or from Python a function. In a federation the default is `split_dnn`."""

    @field_validator("name")
    @classmethod
    def _name_or_function(cls, name: object) -> object:
        if not (isinstance(name, str) or callable(name)):
            raise ValueError('should be a model\'s name, or "file.py:function"')
        return name

    @field_serializer("name", when_used="json")
    def _name_as_text(self, name: str | Callable[..., object]) -> str:
        if isinstance(name, str):
            return name
        function_name = getattr(name, "__name__", type(name).__name__)
        return f"<function {function_name}>"

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of the model's function."""
        return dict(self.model_extra or {})


def loss_of(loss: str | Mapping[str, str], label: str) -> str:
    """Return the name of a label's loss, given the value of `train.loss`."""
    return loss if isinstance(loss, str) else loss.get(label, "logloss")


def _checked_loss(loss: object) -> object:
    for name in loss.values() if isinstance(loss, dict) else [loss]:
        if name not in get_args(LossName):
            raise ValueError(f'should be "logloss" or "mse", or a table of those by label, not {name!r}')
    return loss


class TrainSettings(Section):
    """How to train."""

    epochs: Count = 1
    """Passes over the training rows."""
    batch_size: Annotated[int, Field(ge=1, le=2**24)] = 256
    """Rows per step, over all ranks."""
    max_steps: Count | None = None
    """Stop after this many steps, even inside an epoch."""
    seed: int = 0
    """Fixes initial values, row order, random splits and dropout."""
    shuffle: bool = True
    """With `false`, batches are the rows in file order."""
    loss: Annotated[LossName | dict[str, LossName], BeforeValidator(_checked_loss)] = "logloss"
    """`logloss` for yes/no labels, `mse` for numbers. Or a table by label, such as `{ minutes = "mse" }`, which
    leaves the other labels at `logloss`."""
    loss_weights: dict[str, NonNegative] = Field(default_factory=dict)
    """Each loss's factor, such as `{ click = 1, buy = 2 }`; 1 unless given. A loss has its label's name, unless the
    model defines its own losses."""
    dtype: Literal["float32", "float64"] = "float32"
    """`float64` is for verifying that two layouts agree."""
    mode: Literal["sync", "async"] = "sync"
    """With `async`, the pservers apply each trainer's push on arrival, and results vary from run to run."""
    staleness: Annotated[int, Field(ge=0, le=1000)] | None = None
    """In sync mode, table rows are exactly this many steps old (default 0). In async mode, no trainer leads another
    by more steps than this (by default, only `drain_steps` limits the lead)."""
    group_rows: Count | None = None
    """Rows in a group. A group always stays on one rank, and batch norm takes its statistics over a group. Default:
    16, or 64 with batch norm or noise on a federation's gradients, or 256 with an in-batch softmax."""
    drain_steps: Count = 1000
    """Steps between sync points, where prefetch drains and all ranks meet. Each epoch's end is a sync point too. In
    sync mode with staleness, evaluations, checkpoints and stops wait for the next sync point. In async mode, stops
    and `checkpoint.every_minutes` wait for it."""
    eval_every_steps: Count | None = None
    """Steps between evaluations on `data.valid`; by default, once an epoch."""
    monitor: str | None = None
    """The metric that ranks evaluations: `auc` (the default), `logloss`, `gauc` or `normalized_entropy`; with `mse`,
    `rmse`. With several labels it is the mean over those that have it, or one label's: `"buy.auc"`. A retrieval
    model has `recall@K` and `ndcg@K`."""
    top_k: Annotated[list[Count], Field(min_length=1), BeforeValidator(as_list)] | None = None
    """Each K of the metrics `recall@K` and `ndcg@K`, for a retrieval model. Default: `[10, 50]`."""
    patience: Count | None = None
    """Stop after this many evaluations without a gain, and make the best model the run's model."""
    plateau_factor: Annotated[float, Field(gt=0, le=1)] | None = None
    """Multiplies both learning rates after each evaluation without a gain."""
    log_every: Count = 10
    """Steps per line of `metrics.jsonl`."""
    timeout: Positive = 600
    """Seconds without progress before the job is ended."""
    trace: bool = False
    """Write `trace.json`, a timeline of all ranks that opens in Perfetto."""
    tensorboard: bool = False
    """Also write the lines of `metrics.jsonl` to the folder `tensorboard`. Needs the extra `mpips[report]`."""

    def loss_of(self, label: str) -> str:
        return loss_of(self.loss, label)

    @property
    def cutoffs(self) -> list[int]:
        """`top_k` or its default, ascending."""
        return sorted(set(self.top_k or _TOP_K))

    @property
    def evaluation_keys(self) -> list[str]:
        """The keys that are set, among those that act only on evaluations."""
        keys = ("eval_every_steps", "monitor", "patience", "plateau_factor")
        return [key for key in keys if getattr(self, key) is not None]

    @property
    def sync_staleness(self) -> int:
        """How many steps old the table rows are in sync mode. It is 0 in async mode."""
        if self.mode == "async":
            return 0
        return self.staleness or 0


class OptimizerSettings(Section):
    """One update rule, with PyTorch's formulas."""

    name: str
    lr: NonNegative
    l2: NonNegative = 0
    """Adds `l2 * weight` to the gradient, after clipping."""
    clip_norm: Positive | None = None
    """Scales the gradient down to this norm: all dense parameters together, or each table row by itself."""
    initial_accumulator: NonNegative = 0
    """Where Adagrad's sum of squares starts."""
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    """Step `t`, counted from 1, multiplies `lr` by `min(1, t / warmup_steps)`."""
    decay_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """Step `t` multiplies `lr` by `decay_rate ** ((t - 1) / decay_steps)`."""
    decay_steps: Count | None = None
    """The steps over which `lr` falls by the factor `decay_rate`. Set both keys or neither."""

    @model_validator(mode="after")
    def _all_take_effect(self) -> Self:
        if self.initial_accumulator and "adagrad" not in self.name:
            raise ValueError(f"initial_accumulator is a setting of Adagrad, not of {self.name}")
        if (self.decay_rate is None) != (self.decay_steps is None):
            raise ValueError("decay_rate and decay_steps go together; set both or neither")
        return self


class DenseOptimizer(OptimizerSettings):
    """For the dense parameters."""

    name: DenseOptimizerName = "adam"
    """The update rule."""
    lr: NonNegative = Field(default_factory=lambda given: _DENSE_LRS.get(given.get("name", ""), _USUAL_LR))
    """The learning rate: 0.001, or 0.01 for Adagrad."""


class SparseOptimizer(OptimizerSettings):
    """For the table rows that a step touches. Adam follows PyTorch's `SparseAdam`."""

    name: SparseOptimizerName = "adagrad"
    """The update rule. Row-wise Adagrad keeps one mean square per row, which nearly halves a table."""
    lr: NonNegative = Field(default_factory=lambda given: _SPARSE_LRS.get(given.get("name", ""), _USUAL_LR))
    """The learning rate: 0.05 for both kinds of Adagrad, otherwise 0.001."""


class Optimizers(Section):
    dense: DenseOptimizer = DenseOptimizer()
    sparse: SparseOptimizer = SparseOptimizer()


class TableSettings(Section):
    """For all tables; `[tables."emb/user"]` sets the same keys for one table or a glob, and later sections win."""

    init_std: NonNegative = 0.01
    """The standard deviation of a new row, which is uniform around zero."""
    min_count: Annotated[int, Field(ge=1, lt=2**31)] = 1
    """An id gets a row once it has been seen this many times. Until then it reads as zeros."""
    max_counted_ids: Count | None = None
    """With `min_count`, the most ids that are counted while they wait for a row. The least recently seen are
    forgotten. By default 10 million, or ten times `max_rows` if that is less."""
    max_idle_steps: Count | None = None
    """A row, or a count, is dropped after this many steps that did not use it."""
    max_rows: Count | None = None
    """The most rows of a table. Each of the 1,024 buckets keeps its share, and evicts its least recently used rows."""
    lr: NonNegative | None = None
    """The table's learning rate, in place of `optimizer.sparse.lr`. It follows the same schedule."""
    frozen: bool = False
    """No row is made, changed or evicted, and an id without a row reads as zeros."""
    init_from: FileName | None = None
    """Parquet with the rows that the table starts with: `weights`, and either `id` as `mpips export` writes it, or
    `key` as the data spells it."""

    @property
    def counted_ids(self) -> int:
        """`max_counted_ids`, or its default."""
        if self.max_counted_ids is not None:
            return self.max_counted_ids
        if self.max_rows is None:
            return _MOST_COUNTED_IDS
        return min(_MOST_COUNTED_IDS, _COUNTED_IDS_PER_ROW * self.max_rows)

    @property
    def admission_and_eviction_keys(self) -> list[str]:
        """The keys by which this section turns on admission or eviction."""
        keys: list[str] = []
        if self.frozen:
            return keys
        if self.min_count > 1:
            keys.append("min_count")
        if self.max_idle_steps is not None:
            keys.append("max_idle_steps")
        if self.max_rows is not None:
            keys.append("max_rows")
        return keys


_AnyTableSettings = TypeVar("_AnyTableSettings", bound=TableSettings)


class Tables(TableSettings):
    # [tables] itself. Each extra key is a table's name or a glob, and holds a section for the matching tables.
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, TableSettings] = Field(init=False)

    @model_validator(mode="before")
    @classmethod
    def _only_sections_are_patterns(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key not in cls.model_fields and not isinstance(value, dict):
                raise ValueError(f'unknown key "{key}".{suggest(key, cls.model_fields)}')
        return given

    @property
    def patterns(self) -> dict[str, TableSettings]:
        """The sections for single tables, by table name or glob, in the job's order."""
        return self.__pydantic_extra__

    @staticmethod
    def matches(table: str, pattern: str) -> bool:
        return table == pattern or fnmatch.fnmatchcase(table, pattern)

    def of(self, table: str) -> TableSettings:
        """Return one table's settings: [tables], overridden by each section that matches the table's name."""
        values = {key: getattr(self, key) for key in TableSettings.model_fields}
        for pattern, section in self.patterns.items():
            if self.matches(table, pattern):
                values |= section.model_dump(exclude_unset=True)
        return TableSettings(**values)

    def anchored(self, folder: Path) -> Self:
        """Return these settings with each `init_from` made absolute from `folder`."""
        patterns = {pattern: _with_anchored_file(section, folder) for pattern, section in self.patterns.items()}
        return _with_anchored_file(self, folder).model_copy(update=patterns)


def _with_anchored_file(section: _AnyTableSettings, folder: Path) -> _AnyTableSettings:
    if section.init_from is None:
        return section
    return section.model_copy(update={"init_from": str(folder / Path(section.init_from).expanduser())})


class WorkerGroup(Section):
    """One group of heter workers, which runs one further stage."""

    ranks: Count = 1
    """Replicas of the stage."""
    device: Literal["cpu", "gpu"] = "cpu"
    """Where the stage computes. `gpu` without a GPU is an error."""
    tf32: bool = False
    """The same as `layout.precision = "tf32"`, for this group alone."""
    blocks: Names | None = None
    """The model's blocks that run here. If no group names any, the planner cuts the model by cost."""


class Layout(Section):
    """Where to compute. No key here changes the model, though `precision` and `tf32` change how it is rounded."""

    trainers: Count = 1
    """Ranks that read data and fetch rows, and run whatever no worker does."""
    device: Literal["cpu", "gpu"] = "cpu"
    """Where the trainers compute. With `gpu` and no pservers, their shards of the tables are on the GPUs too. `gpu`
    without a GPU is an error."""
    gpu_table_gb: Positive | None = None
    """The GPU memory that each trainer gives to table rows, in 10^9 bytes. Further rows wait in host memory, which
    changes no result. By default, what is free, less a margin. Needs `device = "gpu"` and no pservers."""
    precision: Precision = "full"
    """How GPUs round the factors of float32 matrix products, for their tensor cores: not at all, to 10 bits with
    `tf32`, or to 7 bits with `bf16`. With `bf16`, stages also exchange 16-bit values. Weights, table rows and optimizer
    state stay float32."""
    pservers: Annotated[int, Field(ge=0, le=BUCKETS)] = 0
    """Ranks that hold the tables. With 0, the trainers hold them."""
    dense_sync: Literal["allreduce", "reduce", "pserver"] | None = None
    """Which ranks update the dense parameters. With `allreduce`, the default, every replica updates all of them.
    With `reduce`, each replica updates a slice. With `pserver`, which async mode uses, the pservers update them."""
    threads: Annotated[int, Field(ge=1, le=limits.THREADS)] | None = None
    """Threads per rank; by default, the rank's share of its node's cores."""
    micro_batches: Annotated[int, Field(ge=1, le=2**16)] | None = None
    """Pieces of each step, over all ranks; by default, enough to fill the pipeline."""
    schedule: Literal["1f1b", "fthenb"] = "1f1b"
    """`1f1b` alternates forward and backward passes; `fthenb` runs all forward passes first, and needs more memory."""
    cuda_aware: Literal["auto"] | bool = "auto"
    """Whether MPI is handed GPU buffers, or copies in pinned host memory. `auto` asks the MPI library."""
    workers: Annotated[list[WorkerGroup], BeforeValidator(as_list)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.ranks > limits.RANKS:
            raise ValueError(f"it has {self.ranks:,} ranks in all, and the limit is {limits.RANKS:,}")
        if len(self.workers) > limits.WORKER_GROUPS:
            raise ValueError(f"it has {len(self.workers):,} groups of workers, and the limit is {limits.WORKER_GROUPS}")
        return self

    @property
    def ranks(self) -> int:
        return self.trainers + self.pservers + sum(group.ranks for group in self.workers)

    @property
    def has_gpus(self) -> bool:
        return self.device == "gpu" or any(group.device == "gpu" for group in self.workers)

    @property
    def shards_on_gpus(self) -> bool:
        return self.device == "gpu" and not self.pservers


class CheckpointSettings(Section):
    """A checkpoint is always written at the end."""

    every_steps: Count | None = None
    """Also write a checkpoint at each multiple of this step."""
    every_minutes: Positive | None = None
    """Also write a checkpoint when this many minutes have passed since the last."""
    keep: Count = 3
    """How many of the newest checkpoints to keep. With `train.patience`, the best checkpoint is kept too."""
    warm_start: FileName | None = None
    """A run, or a checkpoint, whose model this job starts from."""
    warm_start_skip: Names | None = None
    """The parameters and tables that a warm start leaves fresh, as names or globs, such as `["mlp/*"]`."""
    full_every: Count = 1
    """Every so many checkpoints, one is whole. Those between hold only the table rows that have changed."""

    @model_validator(mode="after")
    def _skipping_takes_effect(self) -> Self:
        if self.warm_start_skip and not self.warm_start:
            raise ValueError("warm_start_skip has no effect without warm_start; remove it")
        return self


class Job(Section):
    """A whole job. Each field is a section of the job file."""

    data: DataSettings
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    optimizer: Optimizers = Optimizers()
    tables: Tables = Tables()
    layout: Layout = Layout()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @property
    def has_loss(self) -> bool:
        """Only a federation's parties without the label have none."""
        return True

    @model_validator(mode="after")
    def _has_rows_to_learn(self) -> Self:
        if self.data.train is None and self.data.periods is None:
            raise ValueError("data.train is required. For days or hours in order, give data.periods in its place")
        return self

    @model_validator(mode="after")
    def _evaluations_have_data(self) -> Self:
        if not self.has_loss:  # In a federation, the party with the label decides which rows there are.
            return self
        for key in self.train.evaluation_keys:
            if self.data.valid is None:
                raise ValueError(f"train.{key} needs validation rows; set data.valid, such as {{ fraction = 0.1 }}")
        metric = (self.train.monitor or "").split(".")[-1]
        if metric == "gauc" and self.data.gauc_by is None:
            raise ValueError("train.monitor is gauc, which needs a column to group the rows by; set data.gauc_by")
        return self

    @model_validator(mode="after")
    def _periods_have_no_best_model(self) -> Self:
        if self.data.periods is None:
            return self
        for key in ("patience", "plateau_factor"):
            if getattr(self.train, key) is not None:
                raise ValueError(f"train.{key} cannot be used with data.periods, which are all learned; remove it")
        return self

    @model_validator(mode="after")
    def _cuda_aware_takes_effect(self) -> Self:
        if self.layout.cuda_aware == "auto":
            return self
        if not self.layout.has_gpus:
            raise ValueError(f"layout.cuda_aware has no effect {_WITHOUT_GPUS}; remove it")
        if self.layout.ranks == 1:
            raise ValueError("layout.cuda_aware has no effect on a single rank, which sends no messages; remove it")
        return self

    @model_validator(mode="after")
    def _table_budget_takes_effect(self) -> Self:
        if self.layout.gpu_table_gb is None:
            return self
        if self.layout.device != "gpu":
            raise ValueError('layout.gpu_table_gb has no effect without layout.device = "gpu"; remove it')
        if self.layout.pservers:
            raise ValueError("layout.gpu_table_gb has no effect with pservers, which use host memory; remove it")
        return self

    @model_validator(mode="after")
    def _precision_takes_effect(self) -> Self:
        precision = self.layout.precision
        if precision == "full":
            return self
        if not self.layout.has_gpus:
            raise ValueError(f"layout.precision has no effect {_WITHOUT_GPUS}; remove it")
        if self.train.dtype != "float32":
            raise ValueError(f'layout.precision = "{precision}" needs train.dtype = "float32"')
        return self

    @model_validator(mode="after")
    def _tf32_takes_effect(self) -> Self:
        for number, group in enumerate(self.layout.workers):
            if not group.tf32:
                continue
            key = f"layout.workers.{number}.tf32"
            if group.device != "gpu" or self.train.dtype != "float32":
                raise ValueError(f'{key} needs device = "gpu" and train.dtype = "float32"')
            if self.layout.precision == "bf16":
                raise ValueError(f'{key} contradicts layout.precision = "bf16"; remove one of them')
        return self

    def refuse_admission_and_eviction_on_gpus(self) -> None:
        """Raise JobError if shards on GPUs would have to admit or evict ids. A job that only scores does neither."""
        if not self.layout.shards_on_gpus:
            return
        sections: dict[str, TableSettings] = {"tables": self.tables}
        for pattern, section in self.tables.patterns.items():
            sections[f'tables."{pattern}"'] = section
        for heading, section in sections.items():
            keys = section.admission_and_eviction_keys
            if keys:
                raise JobError(
                    f"{heading}.{keys[0]} cannot be used while the tables are on GPUs, which neither admit nor evict "
                    "ids. Add pservers to hold the tables, such as layout.pservers = 1, or remove it."
                )

    def as_dict(self) -> dict[str, Any]:
        """Return plain values, with the defaults filled in, that validate to the same job."""
        values = self.model_dump(mode="json", exclude_none=True, exclude={"tables"})
        tables = self.tables.model_dump(include=set(TableSettings.model_fields), exclude_none=True)
        for pattern, section in self.tables.patterns.items():
            # A default filled in here would override the value in [tables].
            tables[pattern] = section.model_dump(exclude_unset=True)
        values["tables"] = tables
        return values

    def as_file(self) -> dict[str, Any]:
        """Return `as_dict`, arranged as in a job file."""
        return self.as_dict()
