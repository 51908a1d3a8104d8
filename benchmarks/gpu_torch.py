"""The peer of benchmarks/gpu.py. Takes FILE TOWER EPOCHS THREADS DEVICE, and prints its samples/s."""

import itertools
import sys
import time

import numpy as np
import torch
from pyarrow import csv
from torch import nn

from benchmarks.gpu import BATCH_SIZE, DENSE_LR, SPARSE_LR, WIDTH

_NUMBERS, _SLOTS, _WARM_UP_STEPS = 13, 26, 10


def load(path: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids numbered over all slots, and each row's label followed by its standardized numbers."""
    names = [str(place) for place in range(1 + _NUMBERS + _SLOTS)]
    types = {name: "float32" if place <= _NUMBERS else "string" for place, name in enumerate(names)}
    columns = csv.read_csv(
        path,
        csv.ReadOptions(column_names=names),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=types),
    ).columns
    numbers = np.column_stack([column.fill_null(0) for column in columns[: 1 + _NUMBERS]])
    logs = np.log1p(numbers[:, 1:])
    numbers[:, 1:] = (logs - logs.mean(0)) / logs.std(0)
    ids = np.column_stack([column.combine_chunks().dictionary_encode().indices for column in columns[1 + _NUMBERS :]])
    sizes = ids.max(0) + 1
    return torch.from_numpy(ids + (np.cumsum(sizes) - sizes)), torch.from_numpy(numbers)


def rate(path: str, hidden: list[int], epochs: int, device: torch.device) -> float:
    ids, numbers = load(path)
    table = nn.Embedding(int(ids.max()) + 1, WIDTH, sparse=True)
    nn.init.normal_(table.weight, std=0.01)
    sizes = itertools.pairwise([_SLOTS * WIDTH + _NUMBERS, *hidden])
    layers = [layer for pair in sizes for layer in (nn.Linear(*pair), nn.ReLU())]
    tower = nn.Sequential(*layers, nn.Linear(hidden[-1], 1)).to(device)
    optimizers = torch.optim.Adagrad(tower.parameters(), DENSE_LR), torch.optim.Adagrad(table.parameters(), SPARSE_LR)
    on_gpu = device.type == "cuda"
    batches = list(
        zip(ids.split(BATCH_SIZE), (numbers.pin_memory() if on_gpu else numbers).split(BATCH_SIZE), strict=True)
    )

    def train(chosen: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
        start = time.perf_counter()
        for batch_ids, batch_numbers in chosen:
            rest = batch_numbers.to(device, non_blocking=True)
            logits = tower(torch.cat([table(batch_ids).flatten(1).to(device), rest[:, 1:]], 1))
            nn.functional.binary_cross_entropy_with_logits(logits[:, 0], rest[:, 0]).backward()
            for optimizer in optimizers:  # The tower's first, so that the GPU works while the host updates the table.
                optimizer.step()
                optimizer.zero_grad()
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    train(batches[:_WARM_UP_STEPS])
    return epochs * len(ids) / train(batches * epochs)


if __name__ == "__main__":
    file, widths, passes, threads, where = sys.argv[1:]
    if where == "cuda" and not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no GPU. Install a build for this machine's CUDA driver.")
    torch.set_num_threads(int(threads))
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()
    print(rate(file, [int(units) for units in widths.split("-")], int(passes), torch.device(where)))
