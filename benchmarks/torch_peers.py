"""`ctr-dnn` in PyTorch, FBGEMM and TorchRec, on batches that are already in memory. Prints one line of JSON.

python -m benchmarks.torch_peers pytorch|fbgemm|torchrec TOWER
"""

import itertools
import json
import os
import statistics
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn

from benchmarks.workload import BATCH, COUNTS, DATA, DENSE_LR, DIM, PASSES, SPARSE_LR, TABLE_ROWS, TOWERS, auc, peak_mb

SLOTS, START, EPSILON = len(TABLE_ROWS), 0.01, 1e-8


def pytorch():
    """Each returns how to prepare a batch's ids, how to look them up, and the optimizers that need a step."""
    table = nn.Embedding.from_pretrained(torch.empty(sum(TABLE_ROWS), DIM).uniform_(-START, START), False, sparse=True)
    firsts = torch.tensor([0, *itertools.accumulate(TABLE_ROWS[:-1])])
    torch.sparse.check_sparse_tensor_invariants.disable()
    optimizer = torch.optim.Adagrad(table.parameters(), SPARSE_LR, eps=EPSILON)
    return lambda ids: ids + firsts, lambda ids: table(ids).flatten(1), [optimizer]


def _fused_adagrad():
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    return {"optimizer": EmbOptimType.EXACT_ADAGRAD, "learning_rate": SPARSE_LR, "eps": EPSILON}


def fbgemm():
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched

    specs = [(rows, DIM, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU) for rows in TABLE_ROWS]
    tables = batched.SplitTableBatchedEmbeddingBagsCodegen(specs, device=torch.device("cpu"), **_fused_adagrad())
    tables.init_embedding_weights_uniform(-START, START)
    offsets = torch.arange(SLOTS * BATCH + 1)
    return lambda ids: ids.T.flatten(), lambda ids: tables(ids, offsets), []


def torchrec():
    import torchrec as rec
    from torchrec.distributed import DistributedModelParallel, embeddingbag, planner

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{tempfile.mkdtemp()}/store", rank=0, world_size=1)
    names = [f"C{slot}" for slot in range(SLOTS)]
    configs = [
        rec.EmbeddingBagConfig(rows, DIM, name, feature_names=[name], weight_init_min=-START, weight_init_max=START)
        for name, rows in zip(names, TABLE_ROWS, strict=True)
    ]
    model = nn.Sequential(rec.EmbeddingBagCollection(configs, device=torch.device("meta")))
    sharders = [embeddingbag.EmbeddingBagCollectionSharder(fused_params=_fused_adagrad())]
    fused = dict.fromkeys(names, planner.ParameterConstraints(["table_wise"], ["fused"]))
    chooser = planner.EmbeddingShardingPlanner(planner.Topology(1, "cpu"), BATCH, constraints=fused)
    sharded = DistributedModelParallel(
        model, device=torch.device("cpu"), plan=chooser.plan(model, sharders), sharders=sharders
    )
    ones = torch.ones(SLOTS * BATCH, dtype=torch.int32)

    def jagged(ids):
        return rec.KeyedJaggedTensor(names, ids.T.flatten(), lengths=ones, stride=BATCH, length_per_key=[BATCH] * SLOTS)

    return jagged, lambda ids: sharded(ids).values(), []


def main(peer, tower):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    prepare, look_up, optimizers = {"pytorch": pytorch, "fbgemm": fbgemm, "torchrec": torchrec}[peer]()
    widths = [SLOTS * DIM + COUNTS, *TOWERS[tower]]
    hidden = [layer for sizes in itertools.pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    mlp = nn.Sequential(*hidden, nn.Linear(widths[-1], 1), nn.Flatten(0))
    optimizers.append(torch.optim.Adagrad(mlp.parameters(), DENSE_LR, eps=EPSILON, fused=True))

    def batches(name):
        arrays = np.load(DATA / f"{name}.npz")
        columns = (torch.from_numpy(arrays[key]).split(BATCH) for key in ("ids", "dense", "labels"))
        return [(prepare(ids), dense, labels) for ids, dense, labels in zip(*columns, strict=True)]

    def logits(ids, dense):
        return mlp(torch.cat([look_up(ids), dense], 1))

    train, test, rates, figures = batches("train"), batches("test"), [], {}
    for _ in range(PASSES):
        start = time.perf_counter()
        for ids, dense, labels in train:
            nn.functional.binary_cross_entropy_with_logits(logits(ids, dense), labels).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        rates.append(len(train) * BATCH / (time.perf_counter() - start))
        if not figures:
            with torch.no_grad():
                scores = torch.cat([logits(ids, dense) for ids, dense, _ in test])
            figures["auc"] = auc(torch.cat([labels for *_, labels in test]).numpy(), scores.numpy())
    figures["peak_mb"] = peak_mb("self")
    print(json.dumps(figures | {"samples_per_s": statistics.median(rates[1:])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
