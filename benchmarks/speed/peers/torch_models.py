"""Twins of mpips's models, without their tables. Each takes table rows as [rows, slots, width], and the numbers."""

import itertools

import torch
from torch import Tensor, nn

from benchmarks.speed.peers.torch_layers import LayerType
from benchmarks.speed.workloads import Workload
from benchmarks.workload import COUNTS, DIM


def _mlp(widths: list[int], layer: LayerType) -> nn.Sequential:
    return nn.Sequential(*itertools.starmap(layer, itertools.pairwise(widths)))


def _tower(widths: list[int], layer: LayerType) -> nn.Sequential:
    return nn.Sequential(*_mlp(widths, layer), nn.Linear(widths[-1], 1), nn.Flatten(0))


class Dnn(nn.Module):
    row_width = DIM

    def __init__(self, workload: Workload, layer: LayerType) -> None:
        super().__init__()
        self.tower = _tower([len(workload.rows.lengths) * DIM + COUNTS, *workload.hidden], layer)

    def forward(self, embeddings: Tensor, numbers: Tensor) -> Tensor:
        return self.tower(torch.cat([embeddings.flatten(1), numbers], 1))


class DeepFm(nn.Module):
    row_width = DIM + 1
    """An id's linear weight follows its embedding, which saves a second lookup. Adagrad treats each entry alone."""

    def __init__(self, workload: Workload, layer: LayerType) -> None:
        super().__init__()
        self.deep = Dnn(workload, layer)
        self.number_weights = nn.Parameter(torch.zeros(COUNTS))

    def forward(self, rows: Tensor, numbers: Tensor) -> Tensor:
        embeddings, id_weights, _padding = rows.split([DIM, 1, rows.shape[2] - self.row_width], 2)
        embeddings = embeddings.contiguous()
        wide = id_weights.sum((1, 2)) + numbers @ self.number_weights
        pairs = (embeddings.sum(1).square().sum(1) - embeddings.square().sum((1, 2))) / 2
        return wide + pairs + self.deep(embeddings, numbers)


class Dlrm(nn.Module):
    row_width = DIM

    def __init__(self, workload: Workload, layer: LayerType) -> None:
        super().__init__()
        vectors = 1 + len(workload.rows.lengths)
        later, earlier = torch.tril_indices(vectors, vectors, -1)
        self.below_diagonal = later * vectors + earlier
        self.bottom = _mlp([COUNTS, *workload.bottom, DIM], layer)
        self.tower = _tower([DIM + len(self.below_diagonal), *workload.hidden], layer)

    def forward(self, embeddings: Tensor, numbers: Tensor) -> Tensor:
        first = self.bottom(numbers)
        vectors = torch.cat([first[:, None], embeddings], 1)
        all_pairs = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
        pairs = all_pairs.gather(1, self.below_diagonal.expand(len(first), -1))
        return self.tower(torch.cat([first, pairs], 1))


MODELS = {"dnn": Dnn, "deepfm": DeepFm, "dlrm": Dlrm}
