"""The speed benchmark compares like with like, and reads real rows."""

import gzip

import numpy as np
import pytest
import torch

import mpips
from benchmarks.speed import arrays, criteo, report
from benchmarks.speed.peers.torch_layers import OneDnnLayer, PlainLayer
from benchmarks.speed.peers.torch_models import MODELS
from benchmarks.speed.workloads import WORKLOADS
from benchmarks.workload import BATCH, COUNTS, DIM
from mpips.data import synth

ROWS = 5 * BATCH


@pytest.fixture
def clicks(tmp_path, monkeypatch):
    monkeypatch.setattr(criteo, "WORK", tmp_path)
    synth.write(tmp_path / "clicks.tsv", ROWS, seed=0)
    return tmp_path / "clicks.tsv"


def fill_counts(file):
    """mpips leaves empty counts out of the means by which it standardizes, and the peers do not."""
    rows = [line.split("\t") for line in file.read_text().splitlines(keepends=True)]
    for row in rows:
        row[1 : 1 + COUNTS] = [count or "0" for count in row[1 : 1 + COUNTS]]
    file.write_text("".join("\t".join(row) for row in rows))


def load_weights(twin, parameters):
    """Both sides name their layers in the order in which they run."""
    weights = [name for name in parameters if name.endswith("/weight") and name != "wide/weight"]
    weights.sort(key=lambda name: (not name.startswith("bottom"), name))
    layers = [module for module in twin.modules() if isinstance(module, torch.nn.Linear)]
    for layer, name in zip(layers, weights, strict=True):
        layer.weight.data = torch.tensor(parameters[name].T)
        layer.bias.data = torch.tensor(parameters[name.replace("/weight", "/bias")])
    if "wide/weight" in parameters:
        twin.number_weights.data = torch.tensor(parameters["wide/weight"][:, 0])


@pytest.mark.parametrize("name", ["small", "deepfm", "dlrm"])
def test_a_twin_with_mpipss_weights_gives_mpipss_scores(name, clicks, tmp_path):
    fill_counts(clicks)
    workload = criteo.with_real_rows(WORKLOADS[name], clicks)
    job = workload.job({"threads": 1}, epochs=1)
    job["data"]["cache"] = str(tmp_path / "cache")
    run = mpips.train(job, tmp_path / "run")
    twin = MODELS[workload.model](workload, PlainLayer)
    assert sum(each.numel() for each in twin.parameters()) == sum(each.size for each in run.parameters().values())
    load_weights(twin, run.parameters())

    train = workload.rows.folder / "train.tsv"
    rows, vocabularies = arrays.parse(train)
    arrays.Scaling(rows).apply(rows)
    tables = ["emb", "wide"] if twin.row_width > DIM else ["emb"]
    slots = []
    for number, vocabulary in enumerate(vocabularies):
        keys = [key.decode() for key in vocabulary.to_pylist()]
        table = np.hstack([run.embeddings(f"{kind}/C{number + 1}", keys)[1] for kind in tables])
        slots.append(table[rows.ids[:, number]])
    logits = twin(torch.tensor(np.stack(slots, axis=1)), torch.tensor(rows.dense))
    np.testing.assert_allclose(logits.sigmoid().detach(), run.predict(train), atol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_a_layer_on_onednn_has_the_plain_layers_gradients():
    torch.manual_seed(0)
    plain = PlainLayer(13, 7)
    other = OneDnnLayer(13, 7)
    other.load_state_dict(plain.state_dict())
    x = torch.randn(32, 13, requires_grad=True)
    expected, found = (
        torch.autograd.grad(layer(x).square().sum(), [x, *layer.parameters()]) for layer in (plain, other)
    )
    torch.testing.assert_close(found, expected)


def test_gzipped_rows_are_split_into_whole_batches(clicks, tmp_path):
    lines = clicks.read_bytes().splitlines(keepends=True)
    packed = tmp_path / "day_0"
    packed.write_bytes(gzip.compress(b"".join(lines + lines[:100])))
    rows = criteo.with_real_rows(WORKLOADS["small"], packed).rows
    assert (rows.folder / "train.tsv").read_bytes() == b"".join(lines[: 4 * BATCH])
    assert (rows.folder / "test.tsv").read_bytes() == b"".join(lines[4 * BATCH :])
    assert arrays.load(rows.folder / "test.npz").labels.tolist() == [int(line[:1]) for line in lines[4 * BATCH :]]
    assert criteo.with_real_rows(WORKLOADS["rare"], packed) == WORKLOADS["rare"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: b"label,I1\n" + text, "line 1, is not a row of Criteo's"),
        (lambda text: text + b"1\t2\n", f"line {ROWS + 1}, is not a row of Criteo's"),
        (lambda text: text[: text.index(b"\n") + 1] * 10, "has 10 rows, and the benchmark needs at least 5,120"),
        (lambda text: gzip.compress(text)[:5000], "Cannot read Criteo's rows"),
    ],
)
def test_a_wrong_file_is_refused(spoil, message, clicks):
    clicks.write_bytes(spoil(clicks.read_bytes()))
    with pytest.raises(SystemExit, match=message):
        criteo.with_real_rows(WORKLOADS["small"], clicks)


def test_a_ratio_is_to_the_fastest_peer_of_each_round(capsys):
    speeds = {
        "mpips, 1 rank": [8, 8, 8],
        "PyTorch": [4, 1, 1],
        "FBGEMM": [2, 2, 8],
        "NumPy's products alone": [9, 9, 9],
    }
    others = {"peak_mb": 1, "auc": 0.5, "logloss": 0.7}
    results = {name: [{"samples_per_s": speed, **others} for speed in rounds] for name, rounds in speeds.items()}
    report.print_summary({"small": results})
    assert "| small | 1 rank | FBGEMM | 2.00 (1.00 to 4.00) |" in capsys.readouterr().out
