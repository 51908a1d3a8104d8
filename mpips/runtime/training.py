"""The training loop. Every rank runs it, whatever its role."""

import logging
import time
from pathlib import Path
from typing import Any

from mpips.checkpoint import folders
from mpips.checkpoint.header import Progress
from mpips.checkpoint.reading import Checkpoint
from mpips.data import Prepared
from mpips.job.settings import TrainSettings
from mpips.runtime import records
from mpips.runtime.metrics import Monitor
from mpips.runtime.rank import Rank
from mpips.runtime.saving import save
from mpips.runtime.scoring import evaluate
from mpips.runtime.steps import FIRST_LINK, steps_between
from mpips.runtime.timeline import Timeline

log = logging.getLogger("mpips")


def train(rank: Rank, data: Prepared, run: Path) -> None:
    world, settings = rank.world, rank.job.train
    source = rank.source(data.train, shuffle=settings.shuffle)
    per_epoch = source.order.steps
    total = min(settings.epochs * per_epoch, settings.max_steps or 2**63)
    eval_every = settings.eval_every_steps or per_epoch
    monitor, progress = Monitor(settings, list(rank.plan.model.logits)), Progress()

    world.from_first(lambda: records.claim(run, rank.job), "the run's folder")
    if not world.rank:
        log.info(f"Training on {data.train.rows:,} rows for {total:,} steps, with {rank.plan.roles}")
    rank.rehearse(rank.trainer, source)
    rank.rehearse(rank.scorer, source)
    world.together(rank.initialize, "the ranks to start")
    world.watch.timeout = settings.timeout
    journal, timeline = records.Journal(run, total), Timeline() if settings.trace else None
    rank.losses.on_line = journal.write
    meter = _Meter(rank)

    finished = False
    while not finished:
        until = min(total, *((progress.step // n + 1) * n for n in (per_epoch, eval_every, settings.drain_steps)))
        steps = steps_between(source, progress.step, until, progress.lr_factor)
        with meter:
            rank.trainer.run(steps, timeline)
        progress.step, progress.samples = until, progress.samples + sum(step.rows for step in steps)

        valid = evaluate(rank, data.valid) if data.valid and (until % eval_every == 0 or until == total) else None
        _judge(progress, settings, valid, valid and monitor.score(valid))
        finished = until == total or progress.misses == settings.patience
        if not world.rank and (valid or finished or until % settings.log_every == 0):
            journal.write(steps[-1], rank.losses.take_mean(), valid)
        if finished or (settings.patience and progress.best_step == until):
            save(rank, run, progress)

    if data.test and progress.model_step != progress.step:
        world.together(lambda: rank.load(Checkpoint(folders.folder_of(run, progress.model_step))), "the best model")
    test = evaluate(rank, data.test) if data.test else None
    if timeline:
        timeline.write(world, run / "trace.json")
    summary = _summarize(rank, progress, meter, total, test)
    world.from_first(lambda: records.write_summary(run, summary), "the summary")


def _judge(progress: Progress, settings: TrainSettings, valid: dict[str, Any] | None, score: Any) -> None:
    """Takes an evaluation, if there was one, into account. An undefined score is neither a gain nor a miss."""
    if score is not None and (progress.best_score is None or score > progress.best_score):
        progress.best_step, progress.best_score, progress.misses = progress.step, score, 0
    elif score is not None:
        progress.misses += 1
        progress.lr_factor *= settings.plateau_factor or 1.0
    if not settings.patience or progress.best_step in (None, progress.step):
        progress.model_step, progress.valid = progress.step, valid


class _Meter:
    """Adds up a rank's time and traffic in training steps alone."""

    def __init__(self, rank: Rank) -> None:
        self._world, self._links = rank.world, rank.plan.train.graph.of_kind("transfer")
        self._totals = [0.0] * len(self._read())

    def _read(self) -> list[float]:
        by_tag = self._world.messages.bytes_sent
        links = [by_tag[FIRST_LINK + number] for number in range(len(self._links))]
        return [time.perf_counter(), self._world.watch.waited, self._world.bytes_sent, *links]

    def __enter__(self) -> None:
        self._totals = [total - now for total, now in zip(self._totals, self._read(), strict=True)]

    def __exit__(self, *_: object) -> None:
        self._totals = [total + now for total, now in zip(self._totals, self._read(), strict=True)]

    def totals(self) -> tuple[float, float, int, list[int]]:
        """Seconds, those spent waiting, bytes sent, and those sent on each link."""
        seconds, waited, sent, *links = self._totals
        return seconds, waited, round(sent), list(map(round, links))


def _summarize(
    rank: Rank, progress: Progress, meter: _Meter, total: int, test: dict[str, Any] | None
) -> dict[str, Any]:
    """On rank 0."""
    world, roles = rank.world, rank.plan.roles
    seconds, waited, sent, by_link = meter.totals()
    own = {"rank": world.rank, "role": roles.role(world.rank), "device": roles.device(world.rank), "stage": rank.stage}
    own |= {"peak_rss_mb": records.peak_rss_mb(), "bytes_sent": sent, "wait_s": round(waited, 4)}
    gathered = world.gather((own, by_link, rank.shard.rows.tolist() if rank.shard else None), "the summary")
    if world.rank:
        return {}
    ranks = [entry for entry, _, _ in gathered]
    boundaries: dict[tuple[int, int], int] = {}
    for link in (link for stage in rank.plan.train.stages for link in stage.outbound):
        crossed = sum(links[link.number] for _, links, _ in gathered)
        boundaries[link.source, link.target] = boundaries.get((link.source, link.target), 0) + crossed
    held = [rows for _, _, rows in gathered if rows is not None]
    return {
        "status": "finished" if progress.step == total else "early_stopped",
        "steps": progress.step,
        "best_step": progress.best_step,
        "model_step": progress.model_step,
        "samples": progress.samples,
        "samples_per_s": round(progress.samples / seconds, 1),
        "valid": progress.valid,
        "test": test,
        "tables": {table.name: {"rows": sum(rows[n] for rows in held)} for n, table in enumerate(rank.plan.tables)},
        "boundaries": [{"from": a, "to": b, "bytes": crossed} for (a, b), crossed in sorted(boundaries.items())],
        "bottleneck": records.bottleneck(roles, ranks, seconds),
        "ranks": ranks,
    }
