"""What a second party adds, what noise on the gradients costs, and how well labels can still be read from them.

python -m benchmarks.federation FOLDER

FOLDER has guest.csv.gz (id, y, x0, ...) and host.csv.gz (id, x0, ...): UCI's credit default data, as FATE splits it.
"""

import argparse
import tempfile
from pathlib import Path

import mpips
from benchmarks import federation_jobs
from benchmarks.measuring import spread

FIGURES = ("norm", "cosine", "summed", "excess")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(f"| defense | test AUC | {' | '.join(FIGURES)} |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        credit = federation_jobs.credit(options.folder, Path(scratch))
        contestants = {"the guest alone": federation_jobs.guest_alone(credit)}
        for defense in ("none", "max_norm", "gaussian"):
            contestants[defense] = credit | {"federation": {"defense": defense}}
        for name, job in contestants.items():
            summaries = [
                mpips.train(job, f"{scratch}/{name}-{seed}", {"train.seed": seed}).summary
                for seed in range(options.seeds)
            ]
            leaks = [
                spread([each["leakage"][key] for each in summaries]) if "parties" in job else "" for key in FIGURES
            ]
            print(f"| {name} | {spread([each['test']['auc'] for each in summaries], '.3f')} | {' | '.join(leaks)} |")


if __name__ == "__main__":
    main()
