"""The public tables of `benchmarks.tuning`, each with a yes/no column "label". docs/benchmarks.md has their credits.

Only Adult comes with mpips. The others are read from a folder of CSV files with headers, under the names used here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

_ADULT = Path(__file__).parent.parent / "examples" / "adult"
_TEST_SHARE = 0.25
_LATE_MINUTES = 15
_LIKED_RATING = 4


@dataclass(frozen=True)
class Table:
    train: pd.DataFrame
    test: pd.DataFrame
    ids: list[str]
    """The columns of numbers that are ids. Only LightGBM is told; `mpips init` has to find them."""


def _split(rows: pd.DataFrame, label: pd.Series, ids: list[str]) -> Table:
    shuffled = rows.assign(label=label.astype(int)).sample(frac=1, random_state=0)
    test_rows = round(_TEST_SHARE * len(shuffled))
    return Table(shuffled[test_rows:], shuffled[:test_rows], ids)


def _pop_last(rows: pd.DataFrame) -> pd.Series:
    return rows.pop(rows.columns[-1])


def _read_r_table(file: Path) -> pd.DataFrame:
    return pd.read_csv(file).drop(columns="rownames")


def adult(folder: Path) -> Table:
    return Table(pd.read_csv(_ADULT / "train.csv.gz"), pd.read_csv(_ADULT / "test.csv.gz"), ids=[])


def magic(folder: Path) -> Table:
    rows = pd.read_csv(folder / "magic04.data")
    label = _pop_last(rows) == "g"
    return _split(rows, label, ids=[])


def amazon(folder: Path) -> Table:
    rows = pd.read_csv(folder / "amazon.csv")
    label = rows.pop("ACTION")
    return _split(rows, label, ids=list(rows.columns))


def flights(folder: Path) -> Table:
    """Whether a flight arrives late, from what is known before it leaves."""
    rows = pd.read_csv(folder / "flights.csv").dropna(subset="arr_delay")
    schedule = ["month", "day", "sched_dep_time", "sched_arr_time"]
    route = ["carrier", "flight", "tailnum", "origin", "dest", "distance"]
    return _split(rows[schedule + route], rows["arr_delay"] > _LATE_MINUTES, ids=["flight"])


def bank(folder: Path) -> Table:
    rows = pd.read_csv(folder / "bank-full.csv")
    label = _pop_last(rows) == "yes"
    return _split(rows, label, ids=[])


def shoppers(folder: Path) -> Table:
    rows = pd.read_csv(folder / "online_shoppers_intention.csv")
    label = _pop_last(rows)
    return _split(rows, label, ids=["OperatingSystems", "Browser", "Region", "TrafficType"])


def credit(folder: Path) -> Table:
    rows = pd.read_csv(folder / "UCI_Credit_Card.csv").drop(columns="ID")
    label = rows.pop("default-payment-next-month")
    return _split(rows, label, ids=[])


def movielens(folder: Path) -> Table:
    """Whether a user likes a film."""
    rows = pd.read_csv(folder / "movielens.csv")
    columns = ["userId", "movieId", "year", "genres", "timestamp"]
    return _split(rows[columns], rows["rating"] >= _LIKED_RATING, ids=["userId", "movieId"])


def lectures(folder: Path) -> Table:
    """Whether a student likes a lecture."""
    rows = _read_r_table(folder / "InstEval.csv")
    label = rows.pop("y") >= _LIKED_RATING
    return _split(rows, label, ids=["s", "d", "dept"])


def insurance(folder: Path) -> Table:
    """Whether a wife has health insurance through her own job."""
    rows = _read_r_table(folder / "HI.csv")
    label = rows.pop("whi") == "yes"
    return _split(rows, label, ids=[])


def fertility(folder: Path) -> Table:
    """Whether a mother of two has more children."""
    rows = _read_r_table(folder / "Fertility.csv")
    label = rows.pop("morekids") == "yes"
    return _split(rows, label, ids=[])


def diamonds(folder: Path) -> Table:
    """Whether a diamond's cut is graded ideal."""
    rows = _read_r_table(folder / "diamonds.csv")
    label = rows.pop("cut") == "Ideal"
    return _split(rows, label, ids=[])


def votes(folder: Path) -> Table:
    """For whom a voter voted."""
    rows = _read_r_table(folder / "TV16.csv").drop(columns="uid").dropna(subset="votetrump")
    label = rows.pop("votetrump")
    return _split(rows, label, ids=[])


def mortgages(folder: Path) -> Table:
    """Whether a man owns his home."""
    rows = _read_r_table(folder / "mortgages.csv")
    label = rows.pop("home_ownership")
    return _split(rows, label, ids=[])


Reader = Callable[[Path], Table]

SEEN: dict[str, Reader] = {table.__name__: table for table in (adult, magic, amazon, flights, bank, shoppers, credit)}
"""The tables on which the defaults of `init` and `tune` were chosen."""
UNSEEN: dict[str, Reader] = {
    table.__name__: table for table in (movielens, lectures, insurance, fertility, diamonds, votes, mortgages)
}
"""The tables that played no part in that."""
