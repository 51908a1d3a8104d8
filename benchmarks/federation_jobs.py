"""The data sets of the federation benchmarks, each as a job for two parties without a defense."""

import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

_ADULT_JOB = Path(__file__).parents[1] / "jobs" / "private.toml"

_CLICK_ROWS = 90_000
_CLICK_IDS = {"guest": {"site": 30, "slot": 8}, "host": {"device": 20, "category": 200, "item": 5000, "user": 50_000}}
"""The number of distinct ids in each party's columns."""
_CLICK_LOGIT = -4.55
"""With the ids' effects, it makes about 2% of the rows positive."""


def credit(folder: Path, scratch: Path) -> dict:
    """The host's rows are shuffled, and a tenth of them dropped. Every fifth id is a test row."""
    guest, host = (pyarrow.csv.read_csv(folder / f"{party}.csv.gz") for party in ("guest", "host"))
    host = host.take(np.random.default_rng(0).permutation(len(host))[: len(host) * 9 // 10])
    is_test = guest["id"].to_numpy() % 5 == 0
    parties = _parties(guest, host, is_test, scratch / "credit")
    for party in parties.values():
        party["data"]["dense"] = "x*"
    return {"parties": parties, "train": {"epochs": 10}}


def adult(scratch: Path) -> dict:
    """The job in jobs/private.toml."""
    job = tomllib.loads(_ADULT_JOB.read_text())
    del job["federation"]
    for party in job["parties"].values():
        data = party["data"]
        data["cache"] = str(scratch / "adult" / "cache")
        for part in data.keys() & {"train", "test"}:
            data[part] = str((_ADULT_JOB.parent / data[part]).resolve())
    return job


def clicks(scratch: Path) -> dict:
    """Made-up rows. Ids follow Zipf's law, and each adds an effect to the logit. Every third row is a test row."""
    rng = np.random.default_rng(0)
    keys = np.arange(_CLICK_ROWS)
    logits = np.full(_CLICK_ROWS, _CLICK_LOGIT)
    columns = {party: {"id": keys} for party in _CLICK_IDS}
    for party, id_counts in _CLICK_IDS.items():
        for name, id_count in id_counts.items():
            popularity = 1 / np.arange(1, id_count + 1) ** 1.1
            ids = rng.choice(id_count, _CLICK_ROWS, p=popularity / popularity.sum())
            effects = rng.normal(0, 0.5, id_count)[ids]
            logits += effects - effects.mean()
            columns[party][name] = ids
    columns["guest"]["y"] = (rng.random(_CLICK_ROWS) < expit(logits)).astype(int)

    parties = _parties(pa.table(columns["guest"]), pa.table(columns["host"]), keys % 3 == 0, scratch / "clicks")
    for name, party in parties.items():
        party["data"]["sparse"] = list(_CLICK_IDS[name])
    parties["guest"]["data"]["valid"] = {"fraction": 0.1}
    return {"parties": parties, "train": {"epochs": 10, "patience": 2}}


def guest_alone(job: dict) -> dict:
    """The same model on the guest's columns, without a federation."""
    settings = {section: values for section, values in job.items() if section != "parties"}
    model = {"name": "split_dnn", **job.get("model", {})}
    return settings | {"data": job["parties"]["guest"]["data"], "model": model}


def _parties(guest: pa.Table, host: pa.Table, is_test: np.ndarray, folder: Path) -> dict:
    """Write the parties' files. The guest's have only the rows that the host has too."""
    folder.mkdir()
    is_shared = np.isin(guest["id"].to_numpy(), host["id"].to_numpy())
    tables = {"train": guest.filter(is_shared & ~is_test), "test": guest.filter(is_shared & is_test), "host": host}
    files = {name: str(folder / f"{name}.csv") for name in tables}
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, files[name])

    common = {"key": "id", "cache": str(folder / "cache")}
    return {
        "guest": {"data": {"train": files["train"], "test": files["test"], "label": "y", **common}},
        "host": {"data": {"train": files["host"], **common}},
    }
