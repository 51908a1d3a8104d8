"""What a second party adds, what each defense costs, and how well labels can still be read from the gradients.

python -m benchmarks.federation FOLDER

FOLDER has guest.csv.gz (id, y, x0, ...) and host.csv.gz (id, x0, ...): UCI's credit default data, as FATE splits it.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv

import mpips
from benchmarks.measuring import spread

METHODS = ("norm", "cosine", "summed")


def jobs(folder: Path, cache: str) -> dict[str, dict]:
    """The host's rows are shuffled, and a tenth of them dropped. Every fifth id is a test row."""
    guest, host = (pyarrow.csv.read_csv(folder / f"{party}.csv.gz") for party in ("guest", "host"))
    host = host.take(np.random.default_rng(0).permutation(len(host))[: len(host) * 9 // 10])
    is_test, common = guest["id"].to_numpy() % 5 == 0, {"key": "id", "dense": "x*", "cache": cache}

    def labeled(kept: np.ndarray) -> dict:
        return {"train": guest.filter(kept & ~is_test), "test": guest.filter(kept & is_test), "label": "y", **common}

    shared = np.isin(guest["id"].to_numpy(), host["id"].to_numpy())
    parties = {"guest": {"data": labeled(np.ones(len(guest), bool))}, "host": {"data": {"train": host, **common}}}
    together = {
        name: {"parties": parties, "federation": {"defense": name}} for name in ("none", "max_norm", "gaussian")
    }
    return {"the guest alone": {"data": labeled(shared), "model": {"name": "split_dnn"}}} | together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(f"| defense | test AUC | {' | '.join(METHODS)} |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        contestants = jobs(options.folder, f"{scratch}/cache")
        for name, job in contestants.items():
            summaries = [
                mpips.train(job, f"{scratch}/{name}-{seed}", {"train.epochs": 10, "train.seed": seed}).summary
                for seed in range(options.seeds)
            ]
            leaks = [
                spread([each["leakage"][key] for each in summaries]) if "parties" in job else "" for key in METHODS
            ]
            print(f"| {name} | {spread([each['test']['auc'] for each in summaries], '.3f')} | {' | '.join(leaks)} |")


if __name__ == "__main__":
    main()
