"""What the two private releases cost in AUC and in time, and what they still give away.

python -m benchmarks.privacy --credit FOLDER

It has three parts. `seeds` trains each release at its usual ε with several seeds. `curves` gives AUC against ε, with
one seed. Both train two runs at a time, as load changes no AUC. `seconds` needs a quiet machine.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import federation_jobs, measuring

PARTS = ("seeds", "curves", "seconds")
USUAL_EPSILON = {"private_sums": 2.0, "private_labels": 1.0}
EPSILONS = (0.5, 1.0, 2.0, 4.0)
ALONE = "the guest alone"
"""In place of a defense."""


class Trial(NamedTuple):
    data: str
    defense: str
    epsilon: float | None = None
    seed: int = 0


class Trials:
    """Trains each trial once, however many parts ask for it."""

    def __init__(self, jobs: dict[str, dict]) -> None:
        self.jobs = jobs
        self._summaries: dict[Trial, dict] = {}

    def __getitem__(self, trial: Trial) -> dict:
        return self._summaries[trial]

    def train(self, trials: Iterable[Trial]) -> None:
        new = [trial for trial in trials if trial not in self._summaries]
        with ThreadPoolExecutor(2) as pool:
            self._summaries.update(zip(new, pool.map(self.train_one, new), strict=True))

    def train_one(self, trial: Trial, cores: measuring.Cores = None) -> dict:
        """Return the summary of the party with the label."""
        job = self.jobs[trial.data]
        job = job | {"train": job["train"] | {"seed": trial.seed}}
        if trial.defense == ALONE:
            with measuring.trained(federation_jobs.guest_alone(job), cores) as run:
                return measuring.summary_of(run)
        budget = {"epsilon": trial.epsilon} if trial.epsilon else {}
        with measuring.trained(job | {"federation": {"defense": trial.defense, **budget}}, cores) as run:
            return measuring.summary_of(run / "guest")


def print_seeds(trials: Trials, names: Sequence[str], seeds: int) -> None:
    """Each figure is the mean over the seeds, with their range."""
    usual = [Trial(name, defense, epsilon) for name in names for defense, epsilon in USUAL_EPSILON.items()]
    trials.train(trial._replace(seed=seed) for seed in range(seeds) for trial in usual)
    print_head("data", "defense", "ε", "test AUC", "`trained`", "`excess`", "`excess_error` of one run")
    for trial in usual:
        summaries = [trials[trial._replace(seed=seed)] for seed in range(seeds)]
        leakages = [summary["leakage"] for summary in summaries]
        print_row(
            trial.data,
            f"`{trial.defense}`",
            f"{trial.epsilon:g}",
            mean_and_range([summary["test"]["auc"] for summary in summaries]),
            f"{statistics.mean(leakage['trained'] for leakage in leakages):.3f}",
            mean_and_range([leakage["excess"] for leakage in leakages]),
            f"{statistics.mean(leakage['excess_error'] for leakage in leakages):.3f}",
        )


def print_curves(trials: Trials) -> None:
    """Each figure is the test AUC, with the excess leakage in brackets."""
    trials.train(Trial(name, defense) for defense in ("none", ALONE) for name in trials.jobs)
    trials.train(
        Trial(name, defense, epsilon) for defense in USUAL_EPSILON for epsilon in EPSILONS for name in trials.jobs
    )

    def figures(trial: Trial) -> str:
        summary = trials[trial]
        auc = f"{summary['test']['auc']:.4f}"
        return auc if trial.defense == ALONE else f"{auc} ({summary['leakage']['excess']:.3f})"

    print_head("defense", "ε", *trials.jobs)
    print_row(ALONE, "", *(figures(Trial(name, ALONE)) for name in trials.jobs))
    for defense in USUAL_EPSILON:
        for epsilon in EPSILONS:
            print_row(f"`{defense}`", f"{epsilon:g}", *(figures(Trial(name, defense, epsilon)) for name in trials.jobs))
    print_row("`none`", "", *(figures(Trial(name, "none")) for name in trials.jobs))


def print_seconds(trials: Trials, names: Sequence[str], rounds: int) -> None:
    """The time of a whole `mpips train` on two cores, once the rows are in the cache."""

    def timed(trial: Trial) -> measuring.Figures:
        start = time.monotonic()
        trials.train_one(trial, cores=2)
        return {"seconds": time.monotonic() - start}

    trials.train(Trial(name, "none") for name in names)
    print_head("data", "seconds with `none`", *(f"added by `{defense}`" for defense in USUAL_EPSILON))
    for name in names:
        defenses = {"none": None, **USUAL_EPSILON}
        contestants = {defense: partial(timed, Trial(name, defense, epsilon)) for defense, epsilon in defenses.items()}
        results = measuring.interleaved(contestants, rounds)
        plain = [figures["seconds"] for figures in results.pop("none")]
        added = [
            [figures["seconds"] - seconds for figures, seconds in zip(by_round, plain, strict=True)]
            for by_round in results.values()
        ]
        print_row(name, *(measuring.spread(seconds, ".1f") for seconds in (plain, *added)))


def draw_curves(trials: Trials, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((0.5 + 3 * len(trials.jobs), 3.2), layout="constrained")
    panels = figure.subplots(1, len(trials.jobs), squeeze=False)[0]
    for axes, name in zip(panels, trials.jobs, strict=True):
        axes.axhline(trials[Trial(name, "none")]["test"]["auc"], color="#808080", linestyle="--", label="no defense")
        for defense, color in zip(USUAL_EPSILON, ("#2166ac", "#d6604d"), strict=True):
            aucs = [trials[Trial(name, defense, epsilon)]["test"]["auc"] for epsilon in EPSILONS]
            axes.plot(EPSILONS, aucs, "o-", color=color, label=defense)
        axes.axhline(trials[Trial(name, ALONE)]["test"]["auc"], color="#808080", linestyle=":", label=ALONE)
        axes.set(title=name, xlabel="ε", xscale="log")
        axes.set_xticks(EPSILONS, [f"{epsilon:g}" for epsilon in EPSILONS])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test AUC")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def mean_and_range(values: Sequence[float]) -> str:
    return f"{statistics.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--credit", type=Path, metavar="FOLDER", help="as for benchmarks.federation; else left out")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--data", nargs="+", choices=["credit", "Adult", "clicks"], help="by default, all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=1, help="of the part `seconds`")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="of the part `curves`")
    options = parser.parse_args()
    makers = {"Adult": federation_jobs.adult, "clicks": federation_jobs.clicks}
    if options.credit:
        makers = {"credit": partial(federation_jobs.credit, options.credit), **makers}
    elif "credit" in (options.data or ()):
        parser.error("--data credit needs --credit FOLDER")

    with tempfile.TemporaryDirectory() as scratch:
        trials = Trials({name: makers[name](Path(scratch)) for name in options.data or makers})
        # The clicks take the longest, so they get more than their curves only on request.
        names = options.data or [name for name in makers if name != "clicks"]
        if "seeds" in options.parts:
            print_seeds(trials, names, options.seeds)
        if "curves" in options.parts:
            print_curves(trials)
            if options.plot:
                draw_curves(trials, options.plot)
        if "seconds" in options.parts:
            print_seconds(trials, names, options.rounds)


if __name__ == "__main__":
    main()
