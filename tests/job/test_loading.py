"""Job files, overrides, and what is said about a wrong one."""

import tomllib

import pytest
import tomli_w

from mpips.errors import JobError
from mpips.job.loading import load, parse_assignments

JOB = """
[data]
train = "rows/día.csv"
[model]
name = "own.py:build"
[optimizer.dense]
name = "sgd"
lr = 0.5
[tables."emb/*"]
init_std = 0.5
[[layout.workers]]
ranks = 2
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.toml").write_text(JOB, encoding="utf-8")
    return tmp_path / "jobs/job.toml"


def test_a_job_needs_only_data():
    job = load({"data": {"train": "rows.csv"}})
    assert (job.model.name, job.layout.ranks) == ("wide_deep", 1)


def test_paths_in_a_file_start_from_it(file):
    job = load("jobs/job.toml")
    assert (job.data.train, job.model.name) == (f"{file.parent}/rows/día.csv", f"{file.parent}/own.py:build")


def test_paths_in_overrides_and_dicts_start_from_the_working_directory(file, tmp_path):
    changes = {"data": {"train": ["a.csv"]}, "model": {"name": "m.py:f"}}
    for job in (load(file, changes), load(changes)):
        assert (job.data.train, job.model.name) == ([f"{tmp_path}/a.csv"], f"{tmp_path}/m.py:f")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(file, encoding):
    expected = load(file)
    file.write_bytes(JOB.replace("\n", "\r\n").encode(encoding))
    assert load(file) == expected


def test_a_job_with_its_defaults_filled_in_is_the_same_job(file):
    job = load(file, {"tables.init_std": 0.2, "data.valid": {"fraction": 0.1}})
    again = load(tomllib.loads(tomli_w.dumps(job.as_dict())))
    assert again.as_dict() == job.as_dict()
    assert (again.tables.of("emb/user").init_std, again.tables.of("wide/user").init_std) == (0.5, 0.2)


def test_set_takes_toml_values_and_bare_words(file):
    texts = ["train.epochs = 3", "train.shuffle=false", "layout.schedule=fthenb", "layout.workers.0.ranks=5"]
    texts += ["model.hidden=[4, 2]", 'tables."emb/a.b".init_std=1', "tables.emb/c.init_std=2", "data.key=a=b"]
    job = load(file, parse_assignments(texts))
    assert (job.train.epochs, job.train.shuffle, job.layout.schedule, job.layout.ranks) == (3, False, "fthenb", 6)
    assert (job.model.arguments, job.data.key) == ({"hidden": [4, 2]}, "a=b")
    assert [job.tables.of(f"emb/{name}").init_std for name in ("a.b", "c", "d")] == [1, 2, 0.5]


@pytest.mark.parametrize("overrides", [{"optimizer": {"dense": {"lr": 0.1}}}, {"optimizer.dense": {"lr": 0.1}}])
def test_a_section_as_an_override_changes_only_its_own_keys(file, overrides):
    dense = load(file, overrides).optimizer.dense
    assert (dense.name, dense.lr) == ("sgd", 0.1)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("trian.epochs=2", 'unknown key "trian". Did you mean "train"?'),
        ("train.epoch=2", 'unknown key "train.epoch". Did you mean "epochs"?'),
        ("epochs=2", "It belongs in [train]."),
        ("train.lr=0.1", "It belongs in [optimizer.dense] or [optimizer.sparse]."),
        ("optimizer.name=adam", "It belongs in [optimizer.dense] or [optimizer.sparse]."),
        ("layout.device=cpu", "It belongs in [[layout.workers]]."),
        ("data.max_len=3", "It belongs in [data.column.NAME]."),
        ("layout.workers.0.rank=2", 'Did you mean "ranks"?'),
        ("data.valid={fractoin=0.1}", 'Did you mean "fraction"?'),
        ("optimizer.dense.betas=[0.9, 0.99]", "The keys there are: name, lr, l2"),
        ("tables.init_st=1", 'Did you mean "init_std"?'),
        ("train.epochs=0", "train.epochs = 0: it should be greater than or equal to 1"),
        ("train.epochs=many", 'train.epochs = "many": it should be a valid integer'),
        ('optimizer.dense.lr="1e-3"', "it should be a valid number. Write it without quotes."),
        ("optimizer.dense.lr=nan", "optimizer.dense.lr = NaN: it should be a finite number"),
        ("optimizer.sparse.name=adagard", 'Did you mean "adagrad"?'),
        ("optimizer.dense.initial_accumulator=1", "optimizer.dense: initial_accumulator is a setting of Adagrad"),
        ("optimizer.dense.decay_rate=0.5", "decay_rate and decay_steps go together"),
        ("train.patience=2", "train.patience needs validation rows"),
        ("model=deepfm", 'model = "deepfm": it should be a section'),
        ("layout.workers.1.ranks=2", 'layout.workers has no "1"'),
        ("data.train.file=x", 'data.train has no "file"'),
        ("model.hidden=[4,", "not a TOML value"),
        ("train.epochs", "expected KEY=VALUE"),
    ],
)
def test_a_mistake_names_its_key(file, assignment, message):
    with pytest.raises(JobError) as raised:
        load(file, parse_assignments([assignment]))
    assert message in str(raised.value)


def test_a_group_of_workers_that_is_not_there_cannot_be_changed():
    with pytest.raises(JobError, match='workers has no "0"'):
        load({"data": {"train": "rows.csv"}}, {"layout.workers.0.ranks": 2})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "data is required"),
        (b"[data]\ntrain = rows.csv\n", "not valid TOML.*line 2.*'train = rows.csv'"),
        ('[data]\ntrain =\xa0"rows.csv"'.encode(), r"train =\\xa0"),
        (b'[data]\ntrain = "d\xeda.csv"\n', "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_file_that_is_no_job(file, content, message):
    file.unlink()
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(JobError, match=f"job.toml.*{message}"):
        load(file)
