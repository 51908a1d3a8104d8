"""The click log split by column between parties, jobs for it, and the same model for the joined table."""

import csv
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import mpips
from mpips import nn
from mpips.federation import credentials
from mpips.job.loading import flatten, override
from tests.support import clicks

COLUMNS = {
    "guest": {"dense": ["price"], "sparse": ["city"], "lists": ["tags"]},
    "host": {"dense": ["age"], "sparse": ["user"]},
    "shop": {"sparse": ["item"], "lists": ["history"], "column": {"history": {"max_len": 4, "ids_of": "item"}}},
}
TWO, THREE = ("guest", "host"), ("guest", "host", "shop")
SETTINGS = {"embedding_dim": 3, "hidden": [6, 5], "top": [4]}


def columns_of(party):
    return [name for role in ("dense", "sparse", "lists") for name in COLUMNS[party].get(role, ())]


class Split:
    """Each party has its own rows in its own order. The joined tables have the shared ones, sorted by key."""

    def __init__(self, folder, rows=420):
        self.folder = folder = Path(folder)
        folder.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        for part, count, seed in (("train", rows, 0), ("test", 90, 1)):
            with clicks.write(folder / "whole.csv", count, seed).open() as file:
                whole = [row | {"id": f"{part}-{row['id']}"} for row in csv.DictReader(file)]
            held = {party: [whole[at] for at in rng.permutation(count)[: count * 9 // 10]] for party in COLUMNS}
            for party, own in held.items():
                names = ["id", *columns_of(party), *["click", "buy", "w"] * (party == "guest")]
                _write(folder / f"{party}-{part}.csv", names, own)
            for names in (TWO, THREE):
                shared = [row for row in whole if all(row in held[party] for party in names)]
                _write(self.joined(part, names), list(whole[0]), sorted(shared, key=lambda row: row["id"]))
        self.contacts = {
            party: {key: str(path) for key, path in credentials.create(party, folder / "certs")[0].items()}
            for party in COLUMNS
        }
        # First weights and noise come from the secrets, so these are the tests' seeds.
        for party, contact in self.contacts.items():
            Path(contact["secret_file"]).write_text(f"{party} has a secret of its own")

    def joined(self, part, names=TWO):
        return self.folder / f"joined-{len(names)}-{part}.csv"

    def files(self, part, names=TWO):
        return {party: str(self.folder / f"{party}-{part}.csv") for party in names}

    def keys(self, file):
        with Path(file).open() as text:
            return [row["id"] for row in csv.DictReader(text)]

    def job(self, overrides=None, names=TWO):
        """In float64, with no defense, and logging every step."""
        common = {"key": "id", "cache": str(self.folder / "cache")}
        parties = {
            party: {"data": {"train": file, **common, **COLUMNS[party]}, "layout": {"threads": 1}}
            for party, file in self.files("train", names).items()
        }
        parties["guest"]["data"]["label"] = "click"
        values = {"parties": parties, "federation": {"defense": "none"}, "model": SETTINGS}
        return override(values | {"train": clicks.job("")["train"]}, flatten(overrides or {}))

    def apart(self, overrides=None, names=TWO, *, listener="guest", address=None, secrets=False):
        """The job with certificates, and a free port on the loopback interface."""
        changes = {
            f"parties.{party}.{key}": path
            for party in names
            for key, path in self.contacts[party].items()
            if secrets or key != "secret_file"
        }
        changes[f"parties.{listener}.address"] = address or f"127.0.0.1:{free_port()}"
        return self.job(changes | (overrides or {}), names)

    def central(self, overrides=None, names=TWO):
        """The job without parties that a federation's job must match."""
        changes = {key.replace("parties.guest.", ""): value for key, value in (overrides or {}).items()}
        changes = {key: value for key, value in changes.items() if not key.startswith(("parties", "layout"))}
        model = {"name": central_dnn, "names": list(names), **SETTINGS}
        job = clicks.job(self.joined("train", names), {"model": model, "data.key": "id"} | changes)
        job["data"]["column"] = COLUMNS["shop"]["column"]
        return job


def central_dnn(x, names, embedding_dim, hidden, top, dropout=0.0, batch_norm=False):
    bottoms = []
    for party in names:
        own = x.select(columns_of(party))
        h = nn.concat([nn.flatten(nn.embedding(own.sparse, embedding_dim, name=f"{party}/emb")), own.dense])
        bottoms.append(nn.mlp(h, hidden, f"{party}/bottom", dropout=dropout, batch_norm=batch_norm))
    h = nn.mlp(nn.concat(bottoms), top, "guest/top", dropout=dropout, batch_norm=batch_norm)
    logits = nn.linear(h, len(x.labels), name="guest/out")
    return {label: logits[:, task] for task, label in enumerate(x.labels)}


def _write(path, names, rows):
    with path.open("w", newline="") as file:
        out = csv.DictWriter(file, names, extrasaction="ignore")
        out.writeheader()
        out.writerows(rows)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def side_by_side(work, names=TWO):
    """What work(party) returns or raises for each party, in threads of this process."""
    with ThreadPoolExecutor(len(names)) as pool:
        futures = {party: pool.submit(work, party) for party in names}
    return {party: future.exception() or future.result() for party, future in futures.items()}


def train_apart(job, out, names=TWO, **options):
    """Each party on one rank, over TLS."""
    runs = side_by_side(lambda party: mpips.train(job, out, party=party, **options), names)
    for error in (each for each in runs.values() if isinstance(each, BaseException)):
        raise error
    return runs
