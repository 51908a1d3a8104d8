"""What a rank does about a retrieval model's items: counts them for training, and ranks them for its metrics."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpips.comm.world import World
from mpips.data import Reader, RowSet, Transforms
from mpips.data.items.catalog import Catalog, ItemColumns
from mpips.data.items.counts import ItemCounts, count_items
from mpips.errors import RunError
from mpips.metrics.retrieval import RetrievalTally, items_ahead, metric_names
from mpips.metrics.tally import Metrics
from mpips.plan.plan import Plan
from mpips.plan.towers import Towers, item_inputs, popularity_columns, towers_of
from mpips.runtime.coordinator import Coordinator
from mpips.runtime.loop.score import Scorer
from mpips.runtime.stage.passes import ScoredRows
from mpips.runtime.tasks import ItemFiles

_ITEMS_AT_A_TIME = 1 << 16
_WHAT = "the items"


class Items:
    """All ranks call each method together. Without an in-batch softmax, none does anything."""

    def __init__(
        self,
        world: World,
        plan: Plan,
        transforms: Transforms,
        top_k: list[int],
        files: ItemFiles | None,
        coordinator: Coordinator,
    ) -> None:
        """Without `files`, the model does not retrieve, or the task only predicts."""
        self._world = world
        self._plan = plan
        self._transforms = transforms
        self._top_k = top_k
        self._files = files
        self._coordinator = coordinator
        self._towers = towers_of(plan.model) if files else None
        self._is_trainer = world.rank in plan.roles.trainers

    @property
    def metric_names(self) -> list[str]:
        return [*metric_names(self._top_k), "items"] if self._towers else []

    def warm_up(self, scorer: Scorer, rows: RowSet) -> None:
        if self._towers:
            scorer.warm_up(rows, [self._towers.item])
            scorer.warm_up(rows, [self._towers.query])

    def forget(self) -> None:
        """Remove the catalog that an earlier attempt at this run may have left."""
        if self._files and self._world.rank == 0:
            self._files.catalog.unlink(missing_ok=True)

    def learn(self, rows: RowSet) -> dict[str, ItemCounts]:
        """Add the items of training rows to the run's catalog, and return their counts by column."""
        columns = popularity_columns(self._plan.model)
        if not columns:
            return {}

        def count() -> dict[str, ItemCounts]:
            if self._towers and self._files:
                with _writing(self._files.catalog):
                    self._catalog_with(rows, self._towers, self._files).save(self._files.catalog)
            return {column: count_items(rows, column, self._world.watch.poke) for column in columns}

        counts = self._world.from_first(count, _WHAT)
        return counts if self._is_trainer else {}

    def metrics(self, scorer: Scorer, rows: RowSet) -> Metrics:
        """Rank each row's item among the items of the catalog and of these rows."""
        towers = self._towers
        if towers is None or self._files is None:
            return {}
        if not rows.rows:
            return RetrievalTally(self._top_k, items=0).result()
        with self._candidates(rows, towers, self._files) as candidates:
            ids = self._ids(candidates, towers)
            vectors = self._item_vectors(scorer, candidates, towers)
        tally = self._rank(scorer, rows, towers, ids, vectors)
        for other in self._world.gather(tally, _WHAT)[1:]:
            tally.merge(other)
        return self._world.broadcast(tally.result(), _WHAT)

    def _item_columns(self, towers: Towers) -> ItemColumns:
        return ItemColumns(towers.id_column, *item_inputs(self._plan.model, towers))

    def _catalog_with(self, rows: RowSet, towers: Towers, files: ItemFiles) -> Catalog:
        catalog = Catalog.of(rows, self._transforms, self._item_columns(towers), self._world.watch.poke)
        if files.catalog.exists():
            return Catalog.load(files.catalog).updated(catalog)
        return catalog

    @contextlib.contextmanager
    def _candidates(self, rows: RowSet, towers: Towers, files: ItemFiles) -> Iterator[RowSet]:
        """Yield a row for each candidate, by ascending id. Rank 0 writes them, and removes them afterward."""
        with contextlib.ExitStack() as stack:

            def write() -> RowSet:
                catalog = self._catalog_with(rows, towers, files)
                with _writing(files.scratch):
                    folder = tempfile.TemporaryDirectory(
                        prefix=".items-", dir=files.scratch, ignore_cleanup_errors=True
                    )
                    path = Path(stack.enter_context(folder))
                    return catalog.as_rows(path, rows.columns, self._transforms, self._item_columns(towers))

            yield self._world.from_first(write, _WHAT)

    def _ids(self, candidates: RowSet, towers: Towers) -> np.ndarray:
        if not self._is_trainer:
            return np.empty(0, np.uint64)
        reader = Reader(candidates, self._transforms, self._plan.types.computed)
        return reader.word(np.arange(candidates.rows), candidates.columns.sparse_word(towers.id_column))

    def _item_vectors(self, scorer: Scorer, candidates: RowSet, towers: Towers) -> np.ndarray:
        """Return all candidates' vectors on each trainer. Each computes its share, and they exchange those."""
        world = self._world
        held = candidates.rows if self._is_trainer else 0
        vectors = np.zeros((held, self._plan.model.vectors[towers.item].size(1)), self._plan.types.computed)
        is_own = np.zeros(held, bool)

        def keep(scored: ScoredRows) -> None:
            computed = scored.vectors[towers.item]
            positions = slice(scored.first_row, scored.first_row + len(computed))
            vectors[positions] = computed
            is_own[positions] = True

        scorer.compute_vectors(candidates, [towers.item], keep)
        for start in range(0, candidates.rows, _ITEMS_AT_A_TIME):
            own = start + np.flatnonzero(is_own[start : start + _ITEMS_AT_A_TIME])
            shares = world.broadcast(world.gather((own, vectors[own]), _WHAT), _WHAT)
            if self._is_trainer:
                for positions, share in shares:
                    vectors[positions] = share
        return vectors

    def _rank(
        self, scorer: Scorer, rows: RowSet, towers: Towers, ids: np.ndarray, vectors: np.ndarray
    ) -> RetrievalTally:
        """Return the tally of this rank's rows."""
        tally = RetrievalTally(self._top_k, self._world.broadcast(len(ids), _WHAT))
        reader = Reader(rows, self._transforms, np.float64) if self._is_trainer else None
        id_word = rows.columns.sparse_word(towers.id_column)

        def add(scored: ScoredRows) -> None:
            assert reader is not None
            queries = scored.vectors[towers.query]
            row_numbers = scored.first_row + np.arange(len(queries))
            own_items = np.searchsorted(ids, reader.word(row_numbers, id_word))
            ahead = items_ahead(queries, own_items, vectors, tally.limit, self._world.watch.poke)
            weights = reader.row_weights(row_numbers)
            tally.add(ahead, weights)
            self._coordinator.note_items_ahead(ahead, weights, len(ids))

        scorer.compute_vectors(rows, [towers.query], add)
        return tally


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write the items to {path}: {error.strerror}. Checkpoints are untouched.") from None
