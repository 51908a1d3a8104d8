"""Scores rows with a federation's model, whose parts `mpips export --party` wrote. Each party is a process.

python examples/serve_parties.py host EXPORT rows.csv PORT
python examples/serve_parties.py guest EXPORT rows.csv PORT [PORT ...] > scores.csv

A host is a party without the label. Asked for a key, it looks up its own row, and answers with the row's cuts.
The guest has the label. For each of its rows it asks every host, one at each PORT, and finishes the score.

This is not for production. It talks plain HTTP on the loopback interface, and whoever can connect gets the cuts of
any key. It sends one request for each row, keeps all rows in memory, and never retries. docs/export.md says more.
"""

import csv
import json
import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from serve import Model, Row, read_rows, value_of

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 10

Answer = dict[str, Any]
"""What a host sends: its `party`, its `joint_version`, and one row's `cuts` by name, or None if it has no such row."""


class Part(Model):
    """One party's part of the model."""

    def key_id(self, row: Row) -> int:
        """Keys are compared as ids, so that 123 in one party's file is "123.0" in another's. An id hides no key."""
        return self.id(value_of(row, self.spec["key"]))

    def own_inputs(self, row: Row) -> dict[str, np.ndarray]:
        return self.inputs([row], self.spec["dense"], list(self.spec["inputs"]))

    def answer(self, row: Row | None) -> Answer:
        """A host's side of a score."""
        cuts = None
        if row is not None:
            names = list(self.spec["sends"])
            outputs = self.session.run(names, self.own_inputs(row))
            cuts = {name: output[0].tolist() for name, output in zip(names, outputs, strict=True)}
        return {"party": self.spec["party"], "joint_version": self.spec["joint_version"], "cuts": cuts}

    def finish(self, row: Row, answers: list[Answer]) -> list[float] | None:
        """The guest's side: the row's score for each label, or None if a host lacks the row."""
        self.check(answers)
        inputs = self.own_inputs(row)
        for answer in answers:
            if answer["cuts"] is None:
                return None
            for name in self.spec["receives"][answer["party"]]:
                inputs[name] = np.array([answer["cuts"][name]], self.spec["dtype"])
        return [output[0] for output in self.session.run(list(self.spec["outputs"]), inputs)]

    def check(self, answers: list[Answer]) -> None:
        """Cuts from another run or step have the right shapes, and would give wrong scores without any error."""
        for answer in answers:
            if answer["joint_version"] != self.spec["joint_version"]:
                raise ValueError(
                    f"{answer['party']} has joint version {answer['joint_version']}, but {self.spec['party']} has "
                    f"{self.spec['joint_version']}. Export all parts from the same step of the same run."
                )
        needed = sorted(self.spec["receives"])
        answered = sorted(answer["party"] for answer in answers)
        if answered != needed:
            raise ValueError(f"the model needs the cuts of {needed}, but {answered} answered. Give each host's port.")


def rows_by_key(part: Part, rows: list[Row]) -> dict[str, Row]:
    """Stands in for the host's database."""
    by_key = {}
    for number, row in enumerate(rows, 1):
        key_id = part.key_id(row)
        if key_id == part.missing_id or str(key_id) in by_key:
            raise ValueError(f"the key of row {number} is missing or a duplicate. Keep one row for each key.")
        by_key[str(key_id)] = row
    return by_key


def run_host(part: Part, rows: list[Row], port: int) -> None:
    """Answer `GET /KEY_ID` until interrupted. Port 0 is any free port."""
    by_key = rows_by_key(part, rows)

    class Handler(BaseHTTPRequestHandler):
        timeout = TIMEOUT_SECONDS

        def do_GET(self) -> None:
            answer = part.answer(by_key.get(self.path.removeprefix("/")))
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_request(self, *_: object) -> None:
            """The keys that the guest asks for stay out of the log."""

    with HTTPServer((LOOPBACK, port), Handler) as server:
        print(f"{part.spec['party']} answers on port {server.server_port}", flush=True)
        server.serve_forever()


def ask(port: int, key_id: int) -> Answer:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", f"/{key_id}")
            return json.load(connection.getresponse())
    except (OSError, HTTPException, ValueError) as error:
        raise ValueError(f"no host answers on port {port} ({error}). Start the host, or see its errors.") from None


def run_guest(part: Part, rows: list[Row], ports: list[int]) -> None:
    """Print the key and the scores of each row that all parties have, as `mpips predict` does."""
    key = part.spec["key"]
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow([key, *part.spec["outputs"]])
    unshared = 0
    for row in rows:
        answers = [ask(port, part.key_id(row)) for port in ports]
        scores = part.finish(row, answers)
        if scores is None:
            unshared += 1
        else:
            out.writerow([value_of(row, key), *scores])
    if unshared:
        print(f"warning: {unshared} rows get no score, since a host lacks their keys.", file=sys.stderr)


def main(role: str, export: str, rows_file: str, *port_texts: str) -> None:
    part = Part(Path(export))
    ports = [int(text) for text in port_texts]
    if role == "guest" and "receives" in part.spec:
        run_guest(part, read_rows(rows_file), ports)
    elif role == "host" and "sends" in part.spec:
        run_host(part, read_rows(rows_file), ports[0])
    else:
        raise ValueError(f"{export} is not a {role}'s part. The guest is the party with the label.")


if __name__ == "__main__":
    arguments = sys.argv[1:]
    is_host = len(arguments) == 4 and arguments[0] == "host"
    is_guest = len(arguments) >= 4 and arguments[0] == "guest"
    if not (is_host or is_guest):
        sys.exit(__doc__)
    try:
        main(*arguments)
    except KeyError as error:
        sys.exit(f"error: the rows lack the column {error}. Give each party its own file.")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
