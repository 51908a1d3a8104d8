"""One rank of a PyTorch peer: its tables, its dense model and its share of every batch."""

import copy
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn

from benchmarks.speed.arrays import Arrays
from benchmarks.speed.peers import replies
from benchmarks.speed.peers.torch_layers import PlainLayer, fastest_layer
from benchmarks.speed.peers.torch_models import MODELS
from benchmarks.speed.peers.torch_tables import EPSILON, Tables
from benchmarks.speed.workloads import Workload
from benchmarks.workload import BATCH, COUNTS, DENSE_LR, DIM


class Batch(NamedTuple):
    ids: Any
    numbers: Tensor
    labels: Tensor


class Trainer:
    def __init__(self, workload: Workload, tables: type[Tables], table_rows: list[int], compiled: bool) -> None:
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self._ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        self._share = BATCH // self._ranks
        lengths = workload.rows.lengths
        model_type = MODELS[workload.model]
        self._tables = tables(table_rows, lengths, model_type.row_width, self._share)

        start = time.perf_counter()
        layer = fastest_layer(len(lengths) * DIM + COUNTS, workload.hidden[0]) if compiled else PlainLayer
        torch.manual_seed(0)  # So that all ranks start alike.
        self._model = model_type(workload, layer)
        self._parameters = list(self._model.parameters())
        self._optimizer = torch.optim.Adagrad(self._parameters, DENSE_LR, eps=EPSILON, fused=True)
        self._squares = [self._optimizer.state[parameter]["sum"] for parameter in self._parameters]
        self._step = self._eager_step
        self.compile_s = 0.0
        if compiled:
            self._compile()
            self.compile_s = time.perf_counter() - start

    def train(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._step(self._tables.look_up(batch.ids), batch.numbers, batch.labels)
            self._tables.step()

    def _loss(self, rows: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self._model(rows, numbers), labels)

    def _eager_step(self, rows: Tensor, numbers: Tensor, labels: Tensor) -> None:
        self._loss(rows, numbers, labels).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _compiled_step(self, rows: Tensor, numbers: Tensor, labels: Tensor) -> None:
        rows.backward(self._dense_step(rows.detach().requires_grad_(), numbers, labels))

    def _dense_step(self, rows: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        """Do the forward pass, the backward pass and Adagrad as one graph. Return the gradient of `rows`."""
        loss = self._loss(rows, numbers, labels)
        rows_gradient, *gradients = torch.autograd.grad(loss, [rows, *self._parameters])
        with torch.no_grad():
            if self._ranks > 1:
                gradients = self._averaged(gradients)
            for parameter, squares, gradient in zip(self._parameters, self._squares, gradients, strict=True):
                squares += gradient.square()
                parameter -= DENSE_LR * gradient / (squares.sqrt() + EPSILON)
        return rows_gradient.contiguous()

    def _averaged(self, gradients: list[Tensor]) -> list[Tensor]:
        """Average over the ranks in one message, as DistributedDataParallel does with one bucket."""
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat)
        pieces = (flat / self._ranks).split([gradient.numel() for gradient in gradients])
        return [piece.view_as(gradient) for piece, gradient in zip(pieces, gradients, strict=True)]

    def _compile(self) -> None:
        """Compile by taking a step on zeros, and then undo the step."""
        torch._dynamo.config.trace_autograd_ops = True
        self._dense_step = torch.compile(self._dense_step, fullgraph=True, dynamic=False)
        self._step = self._compiled_step
        before = copy.deepcopy(self._model.state_dict())
        rows = torch.zeros(self._tables.shape, requires_grad=True)
        self._dense_step(rows, torch.zeros(self._share, COUNTS), torch.zeros(self._share))
        self._model.load_state_dict(before)
        for squares in self._squares:
            squares.zero_()

    def batches(self, rows: Arrays) -> Iterator[Batch]:
        for start in range(self.rank * self._share, len(rows.labels), BATCH):
            ids, numbers, labels = (torch.from_numpy(array[start : start + self._share]) for array in rows)
            yield Batch(self._tables.prepare(ids.long()), numbers.contiguous(), labels)

    @torch.no_grad()
    def test(self, rows: Arrays) -> dict[str, float]:
        batches = self.batches(rows)
        logits = torch.stack([self._model(self._tables.look_up(batch.ids), batch.numbers) for batch in batches])
        if self._ranks > 1:
            shares = [torch.empty_like(logits) for _ in range(self._ranks)]
            distributed.all_gather(shares, logits)
            logits = torch.cat(shares, 1)
        dense_parameters = sum(parameter.numel() for parameter in self._parameters)
        return replies.scored(rows.labels, logits.flatten().numpy()) | {"dense_parameters": dense_parameters}

    def state(self) -> dict[str, object]:
        return {"tables": self._tables.state(), "model": self._model.state_dict(), "sums": self._optimizer.state_dict()}

    def wait_for_all(self) -> None:
        if self._ranks > 1:
            distributed.barrier()
