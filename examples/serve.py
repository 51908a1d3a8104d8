"""Scores rows with what `mpips export` wrote. It needs onnxruntime, pyarrow, numpy and xxhash, and not mpips.

python examples/serve.py EXPORT [DELTA ...] rows.csv > scores.csv
python examples/serve.py --output NAME EXPORT [DELTA ...] rows.csv > vectors.csv
"""

import bisect
import csv
import hashlib
import io
import json
import math
import re
import sys
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

Row = dict[str, Any]
"""Values by column: text, numbers or None. A list is text with separators, JSON, a list, or {id: weight}."""
ONLY_A_PART = "this export is only the part of {party}. Score with all parts, as serve_parties.py does."
TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
BOOLEANS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
SCIENTIFIC = r"-?[0-9](\.[0-9]*[eE][-+]?|[eE][-+])0?[0-9]{1,2}"
WEIGHTED = r"(.*)(?::|\x03| -> )(.*)"
MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:letters]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for letters in (3, 9)}
DATES = (
    r"(?P<year>\d{4})(?P<mark>[-/])(?P<month>\d\d)(?P=mark)(?P<day>\d\d)",
    r"(?P<year>(19|20)\d\d)(?P<mark>[-/])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>(19|20)\d\d)",
    r"(?P<day>\d\d?)(?P<mark>[- ])(?P<month>[A-Za-z]+)(?P=mark)(?P<year>(19|20)\d\d|[0-4]\d)",
    r"(?P<month>[A-Za-z]+) (?P<day>\d\d?), (?P<year>(19|20)\d\d)",
    r"(?P<day>1[3-9]|[23]\d)(?P<mark>[-/])(?P<month>\d\d?)(?P=mark)(?P<year>(19|20)\d\d)",
    r"(?P<month>\d\d?)(?P<mark>[-/])(?P<day>1[3-9]|[23]\d)(?P=mark)(?P<year>(19|20)\d\d)",
    r"(?=\d\d?\D\d\d?\D)0?(?P<month>\d+)(?P<mark>[-/])0?(?P<day>(?P=month))(?P=mark)(?P<year>(19|20)\d\d)",
)
TIME = (
    r"((T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(:\d\d)?)(?P<fraction>\.\d+)?( ?(?P<half>[AP])M)?"
    r" ?(Z|UTC|(?P<zone>[-+]\d\d(:?\d\d)?))?)?"
)


def without_last_zeros(text: str) -> str:
    return text.rstrip("0").removesuffix(".") if "." in text else text


def in_utc(match: re.Match[str]) -> str:
    """The ISO spelling of what one of DATES and TIME have matched."""
    year = match["year"] if len(match["year"]) == 4 else f"20{match['year']}"
    month = int(MONTHS.get(match["month"].lower(), match["month"]))
    hour = int(match["hour"] or 0)
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "P" else 0)
    clock = f"{hour:02}{match['rest'] or ':00'}{match['zone'] or 'Z'}"
    moment = datetime.fromisoformat(f"{year}-{month:02}-{match['day']:0>2} {clock}").astimezone(UTC)
    return without_last_zeros(f"{moment.replace(tzinfo=None)}{match['fraction'] or ''}").removesuffix(" 00:00:00")


def respelled(text: str) -> str:
    """The one spelling that id rule 2 gives to a number, a boolean, a time or an accent."""
    if not text.isascii():
        return unicodedata.normalize("NFC", text)
    if re.fullmatch(SCIENTIFIC, text):
        number = float(text)
        return str(int(number)) if number.is_integer() else f"{Decimal(repr(number)):f}"
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.0*", text):
        return str(int(text.partition(".")[0]))
    if re.fullmatch(r"\d\d:\d\d:\d\d\.\d+", text, re.ASCII):
        return without_last_zeros(text)
    for date in DATES:
        if match := re.fullmatch(date + TIME, text):
            try:
                return in_utc(match)
            except (ValueError, OverflowError):
                return text
    return BOOLEANS.get(text, text)


def value_of(row: Any, column: str) -> Any:
    """A column's value. A dotted name may lead into a dict, or into each dict of a list."""
    if row is None:
        return None
    if isinstance(row, list):
        return [value_of(each, column) for each in row]
    if column in row or "." not in column:
        return row[column]
    key, _, rest = column.partition(".")
    return value_of(row[key], rest)


def items_of(value: Any, separator: str, id_rule: int) -> list[Any]:
    """The items of a list or a vector. A map's items are pairs of an id and a weight."""
    if isinstance(value, str) and id_rule > 1 and value[:1] + value[-1:] in ("[]", "{}"):
        value = json.loads(value, parse_float=str)
    if isinstance(value, dict):
        return list(value.items())
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    return value.split() if separator == " " else value.split(separator)


@dataclass(frozen=True)
class Table:
    ids: np.ndarray
    """In ascending order."""
    weights: np.ndarray

    @classmethod
    def read(cls, file: Path, width: int) -> Self:
        rows = pq.read_table(file).sort_by("id")
        weights = rows["weights"].combine_chunks().flatten().to_numpy()
        return cls(rows["id"].to_numpy(), weights.reshape(-1, width))

    def updated(self, changed: "Table", removed_ids: np.ndarray) -> "Table":
        """A new table, with the width and the type of `changed`."""
        stays = ~np.isin(self.ids, np.concatenate([changed.ids, removed_ids]))
        if not stays.any():
            return changed
        ids = self.ids[stays]
        weights = self.weights[stays].astype(changed.weights.dtype, copy=False)
        places = np.searchsorted(ids, changed.ids)
        return Table(np.insert(ids, places, changed.ids), np.insert(weights, places, changed.weights, axis=0))

    def __getitem__(self, ids: list[int]) -> np.ndarray:
        """An id that training never saw reads as zeros."""
        wanted = np.array(ids, np.uint64)
        first, after = (np.searchsorted(self.ids, wanted, side) for side in ("left", "right"))
        rows = np.zeros((len(ids), self.weights.shape[1]))
        rows[after > first] = self.weights[first[after > first]]
        return rows


def read_spec(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "transforms.json").read_text())


def check_files(folder: Path, checksums: dict[str, str]) -> None:
    for name, checksum in checksums.items():
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                raise ValueError(f"{folder / name} is damaged, or belongs to another export. Copy it again.")


def open_session(file: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])


class Model:
    def __init__(self, folder: Path) -> None:
        spec = read_spec(folder)
        if "parent" in spec:
            raise ValueError(f"{folder} is a delta. Load a whole export first, and apply the deltas to it in order.")
        self.id_rule = spec["ids"].get("version", 1)
        self.integer_pattern = spec["ids"]["integer"]
        self.missing_id = int(spec["ids"]["missing_id"])
        tables = {name: Table.read(folder / how["file"], how["width"]) for name, how in spec["tables"].items()}
        self.switch_to(folder, spec, tables)

    def apply(self, folder: Path) -> None:
        """Go on to the model of a delta. If this raises, the model is as it was. Do not score meanwhile."""
        spec = read_spec(folder)
        if "parent" not in spec:
            raise ValueError(f"{folder} is a whole export, and no delta. Load it as a new model.")
        version = self.spec.get("version")
        if spec["parent"] != version:
            raise ValueError(
                f"{folder} follows version {spec['parent']}, but the model has version {version}. "
                "Apply each delta once and in order, or load a whole export."
            )
        check_files(folder, spec["sha256"])
        tables = {}
        for name, how in spec["tables"].items():
            table = Table.read(folder / how["file"], how["width"])
            if name in self.tables:
                removed_ids = pq.read_table(folder / how["removed"])["id"].to_numpy()
                table = self.tables[name].updated(table, removed_ids)
            if len(table.ids) != how["rows"]:
                raise ValueError(f"{folder} would leave {name} with {len(table.ids)} rows, and not {how['rows']}.")
            tables[name] = table
        self.switch_to(folder, spec, tables)

    def switch_to(self, folder: Path, spec: dict[str, Any], tables: dict[str, Table]) -> None:
        session = open_session(folder / "model.onnx")
        vector_sessions = {name: open_session(folder / how["file"]) for name, how in spec.get("vectors", {}).items()}
        missing = {self.raw_id(marker) for marker in spec["missing"]}
        # Nothing can fail from here on.
        self.spec = spec
        self.session = session
        self.vector_sessions = vector_sessions
        self.tables = tables
        self.missing = missing

    def score(self, rows: list[Row]) -> dict[str, np.ndarray]:
        """Each output's scores, for one row or more."""
        if "party" in self.spec:
            raise ValueError(ONLY_A_PART.format(party=self.spec["party"]))
        names = list(self.spec["outputs"])
        if not names:
            raise ValueError("the model has no score. Choose one of its vectors, with --output NAME.")
        scores = self.session.run(names, self.inputs(rows, self.spec["dense"], list(self.spec["inputs"])))
        return dict(zip(names, scores, strict=True))

    def vector(self, name: str, rows: list[Row]) -> np.ndarray:
        """One of the model's vectors, as [rows, width]. The rows need only the columns that it depends on."""
        how = self.spec["vectors"][name]
        dense_columns = [column for column in self.spec["dense"] if column["column"] in how["dense"]]
        (vectors,) = self.vector_sessions[name].run(None, self.inputs(rows, dense_columns, how["inputs"]))
        return vectors

    def inputs(self, rows: list[Row], dense_columns: list[dict[str, Any]], names: list[str]) -> dict[str, np.ndarray]:
        inputs = {"dense": [self.dense(row, dense_columns) for row in rows]}
        for name in names:
            how = self.spec["inputs"][name]
            inputs[name] = [(self.lookup if how["kind"] == "lookup" else self.mask)(row, how) for row in rows]
        return {name: np.array(each, self.spec["dtype"]) for name, each in inputs.items()}

    def raw_id(self, value: Any) -> int:
        if self.id_rule == 1 and isinstance(value, np.floating):
            value = float(value)
        if self.id_rule > 1 and isinstance(value, Decimal):
            value = without_last_zeros(f"{value:f}")
        if isinstance(value, float | np.floating | Decimal):
            whole = -(2**63) <= value < 2**64 and value == int(value)
            if whole:
                value = int(value)
            elif math.isnan(value):
                value = None
        if self.id_rule > 1 and isinstance(value, bytes):
            text = value.decode(errors="surrogateescape")
        else:
            value = value.decode() if isinstance(value, bytes) else value
            text = "" if value is None else str(value).strip(" \t\n\v\f\r\xa0")
        if self.id_rule > 1:
            text = respelled(text)
        integer = len(text) < 24 and re.fullmatch(self.integer_pattern, text)
        if integer and -(2**63) <= int(integer[1]) < 2**64:
            return int(integer[1]) % 2**64
        return xxhash.xxh64_intdigest(text.encode(errors="surrogateescape"))

    def id(self, value: Any) -> int:
        return self.missing_id if (found := self.raw_id(value)) in self.missing else found

    def number(self, value: Any) -> float:
        return np.nan if self.id(value) == self.missing_id else float(TRUTHS.get(str(value).strip().lower(), value))

    def dense(self, row: Row, columns: list[dict[str, Any]] | None = None) -> np.ndarray:
        parts = [np.empty(0)]
        for how in self.spec["dense"] if columns is None else columns:
            value = value_of(row, how["column"])
            numbers = items_of(value, how.get("separator", "|"), self.id_rule)
            x = np.array([self.number(each) for each in numbers or [None]])
            if max_len := how.get("max_len"):
                x = np.pad(x[-max_len:], (0, max(max_len - len(x), 0)), constant_values=np.nan)
            x = np.sign(x) * np.log1p(np.abs(x)) if how["log"] else x
            parts.append((np.where(np.isnan(x), how["means"], x) - how["centers"]) * how["scales"])
        return np.concatenate(parts)

    def ids(self, row: Row, column: str) -> tuple[list[int], np.ndarray]:
        """A column's ids in one row, and their weights."""
        if how := self.spec["binned"].get(column):
            x = self.number(value_of(row, how["column"]))
            return [self.missing_id if np.isnan(x) else bisect.bisect_right(how["edges"], x)], np.ones(1)
        if not (how := self.spec["lists"].get(column)):
            return [self.id(value_of(row, column))], np.ones(1)
        items = items_of(value_of(row, column), how["separator"], self.id_rule)
        pairs = [self.item(item, how.get("weighted")) for item in items]
        if self.id_rule == 1 or len(pairs) == 1:
            pairs = [pair for pair in pairs if pair[0] != self.missing_id]
        pairs = pairs[-(how["max_len"] or 0) :]
        return [found for found, _ in pairs], np.array([weight for _, weight in pairs])

    def item(self, item: Any, weighted: bool) -> tuple[int, float]:
        """A list item's id and weight."""
        if weighted and isinstance(item, str) and (match := re.fullmatch(WEIGHTED, item, re.DOTALL)):
            item = match.groups()
        if isinstance(item, tuple):
            value, weight = item
            return self.id(value), float(weight)
        return self.id(item), 1.0

    def lookup(self, row: Row, how: dict[str, Any]) -> np.ndarray:
        fields = []
        for place, (column, table) in enumerate(zip(how["columns"], how["tables"], strict=True)):
            ids, weights = self.ids(row, column)
            if "length" in how:
                return np.pad(self.tables[table][ids], [(0, how["length"] - len(ids)), (0, 0)])
            mean = "pools" in how and how["pools"][place] == "mean"
            fields.append(weights @ self.tables[table][ids] / (max(len(ids), 1) if mean else 1))
        return np.array(fields)

    def mask(self, row: Row, how: dict[str, Any]) -> np.ndarray:
        ids, weights = self.ids(row, how["column"])
        return np.pad(weights if how["weighted"] else np.ones(len(ids)), (0, how["length"] - len(ids)))


def read_rows(file: str) -> list[Row]:
    """A Parquet file, or a plain CSV file with a header, perhaps compressed."""
    if file.endswith(".parquet"):
        table = pq.read_table(file)
        rows = table.to_pylist()
        for name in [field.name for field in table.schema if field.type == pa.float32()]:
            for row, value in zip(rows, table[name].to_numpy(), strict=True):
                row[name] = value  # As a Python float, 0.1 would gain digits, and so get another id.
        return rows
    return list(csv.DictReader(io.StringIO(pa.input_stream(file).read().decode("utf-8-sig"), newline="")))


if __name__ == "__main__":
    arguments = sys.argv[1:]
    vector = None
    if arguments[:1] == ["--output"] and len(arguments) > 1:
        _, vector, *arguments = arguments
    if len(arguments) < 2:
        sys.exit(__doc__)
    whole, *deltas, rows_file = arguments
    try:
        model = Model(Path(whole))
        for delta in deltas:
            model.apply(Path(delta))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if "party" in model.spec:
        sys.exit(f"error: {ONLY_A_PART.format(party=model.spec['party'])}")
    if vector not in model.vector_sessions and (vector or not model.spec["outputs"]):
        sys.exit(f"error: give --output one of the model's vectors: {', '.join(model.vector_sessions) or 'none'}.")
    rows = read_rows(rows_file)
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow([vector] if vector else model.spec["outputs"])
    for start in range(0, len(rows), 1024):
        batch = rows[start : start + 1024]
        if vector:
            out.writerows(["|".join(map(str, numbers))] for numbers in model.vector(vector, batch))
        else:
            out.writerows(zip(*model.score(batch).values(), strict=True))
