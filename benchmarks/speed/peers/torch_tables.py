"""Three ways to hold embeddings in PyTorch, each with Adagrad."""

import functools
import itertools
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from benchmarks.workload import SPARSE_LR

EPSILON = 1e-8
_START = 0.01
"""A row starts uniform within this distance of zero."""


class Tables(Protocol):
    shape: tuple[int, int, int]
    """Of what `look_up` returns: [rows, slots, width]. The width may be padded."""

    def __init__(self, table_rows: list[int], lengths: list[int], width: int, batch: int) -> None: ...

    def prepare(self, ids: Tensor) -> Any:
        """Turn a batch's ids, which are row numbers with the slots side by side, into what `look_up` takes."""

    def look_up(self, prepared: Any) -> Tensor:
        """Return each slot's sum of rows."""

    def step(self) -> None:
        """Update the rows, unless the backward pass has done so."""

    def state(self) -> object:
        """Return the rows and their optimizer state, for a checkpoint."""


class PyTorch:
    """One table for all slots, with sparse gradients."""

    def __init__(self, table_rows: list[int], lengths: list[int], width: int, batch: int) -> None:
        torch.sparse.check_sparse_tensor_invariants.disable()
        self._weights = nn.Parameter(torch.empty(sum(table_rows), width).uniform_(-_START, _START))
        self._optimizer = torch.optim.Adagrad([self._weights], SPARSE_LR, eps=EPSILON)
        first_rows = torch.tensor([0, *itertools.accumulate(table_rows[:-1])])
        self._first_rows = first_rows.repeat_interleave(torch.tensor(lengths))
        self._has_lists = max(lengths) > 1
        self._offsets = torch.tensor([0, *itertools.accumulate(lengths * batch)])[:-1]
        self.shape = (batch, len(lengths), width)

    def prepare(self, ids: Tensor) -> Tensor:
        return ids + self._first_rows

    def look_up(self, prepared: Tensor) -> Tensor:
        if not self._has_lists:
            return nn.functional.embedding(prepared, self._weights, sparse=True)
        sums = nn.functional.embedding_bag(prepared.flatten(), self._weights, self._offsets, mode="sum", sparse=True)
        return sums.view(self.shape)

    def step(self) -> None:
        self._optimizer.step()
        self._optimizer.zero_grad()

    def state(self) -> object:
        return self._weights, self._optimizer.state_dict()


class Fbgemm:
    """FBGEMM's batched tables, whose backward pass also updates the rows."""

    def __init__(self, table_rows: list[int], lengths: list[int], width: int, batch: int) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched

        width = _padded(width)
        specs = [(rows, width, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU) for rows in table_rows]
        self._tables = batched.SplitTableBatchedEmbeddingBagsCodegen(
            specs, device=torch.device("cpu"), **_fused_settings()
        )
        self._tables.init_embedding_weights_uniform(-_START, _START)
        self._lengths = lengths
        self._offsets = nn.functional.pad(torch.tensor(lengths).repeat_interleave(batch).cumsum(0), (1, 0))
        self.shape = (batch, len(lengths), width)

    def prepare(self, ids: Tensor) -> Tensor:
        return _slot_by_slot(ids, self._lengths)

    def look_up(self, prepared: Tensor) -> Tensor:
        return self._tables(prepared, self._offsets).view(self.shape)

    def step(self) -> None:
        pass

    def state(self) -> object:
        return self._tables.split_embedding_weights(), self._tables.split_optimizer_states()


class TorchRec:
    """Whole tables, divided among the ranks of the default process group by TorchRec's planner."""

    def __init__(self, table_rows: list[int], lengths: list[int], width: int, batch: int) -> None:
        import torchrec
        from torchrec.distributed import DistributedModelParallel, embeddingbag, planner

        width = _padded(width)
        names = [f"C{number}" for number in range(len(lengths))]
        configs = []
        constraints = {}
        for name, rows, length in zip(names, table_rows, lengths, strict=True):
            start = {"weight_init_min": -_START, "weight_init_max": _START}
            configs.append(torchrec.EmbeddingBagConfig(rows, width, name, feature_names=[name], **start))
            constraints[name] = planner.ParameterConstraints(["table_wise"], ["fused"], pooling_factors=[length])

        model = nn.Sequential(torchrec.EmbeddingBagCollection(configs, device=torch.device("meta")))
        sharders = [embeddingbag.EmbeddingBagCollectionSharder(fused_params=_fused_settings())]
        topology = planner.Topology(torch.distributed.get_world_size(), "cpu")
        chooser = planner.EmbeddingShardingPlanner(topology, batch, constraints=constraints)
        plan = chooser.collective_plan(model, sharders, torch.distributed.group.WORLD)
        self._tables = DistributedModelParallel(model, device=torch.device("cpu"), plan=plan, sharders=sharders)

        self._lengths = lengths
        self.shape = (batch, len(lengths), width)
        self._jagged = functools.partial(
            torchrec.KeyedJaggedTensor,
            names,
            lengths=torch.tensor(lengths, dtype=torch.int32).repeat_interleave(batch),
            stride=batch,
            length_per_key=[batch * length for length in lengths],
        )

    def prepare(self, ids: Tensor) -> Any:
        return self._jagged(_slot_by_slot(ids, self._lengths))

    def look_up(self, prepared: Any) -> Tensor:
        return self._tables(prepared).values().view(self.shape)

    def step(self) -> None:
        pass

    def state(self) -> object:
        return self._tables.state_dict(), self._tables.fused_optimizer.state_dict()


def _padded(width: int) -> int:
    """FBGEMM takes only multiples of 4."""
    return width + -width % 4


def _fused_settings() -> dict[str, object]:
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode

    return {
        "optimizer": EmbOptimType.EXACT_ADAGRAD,
        "learning_rate": SPARSE_LR,
        "eps": EPSILON,
        "bounds_check_mode": BoundsCheckMode.NONE,
    }


def _slot_by_slot(ids: Tensor, lengths: list[int]) -> Tensor:
    if max(lengths) == 1:
        return ids.T.flatten()
    return torch.cat([slot.flatten() for slot in ids.split(lengths, 1)])


TABLES: dict[str, type[Tables]] = {"pytorch": PyTorch, "fbgemm": Fbgemm, "torchrec": TorchRec}
