"""Lays out the job file that `mpips init` writes, with the reasons for its settings as comments."""

import textwrap
from collections.abc import Iterator

import tomli_w

from mpips.autojob.profile.labels import Labels
from mpips.autojob.profile.table import Profile
from mpips.autojob.settings import ROLES, Section, column_sections, pattern_for
from mpips.autojob.trials import Choice
from mpips.data.columns.names import quoted

_COMMENT_WIDTH = 116
_ROLE_COMMENTS = {
    "dense": "Numbers. Each is scaled, and a missing one is the mean.",
    "binned": "Numbers cut into ranges, so that each range can have its own effect.",
    "sparse": "Ids. Each distinct value gets a row in a table.",
    "lists": "Any number of ids in each row.",
    "ignore": "Not used.",
}
_DATA_COMMENTS = {
    "valid": "held out, to judge the model",
    "missing": "the usual markers, and the words found among numbers",
    "label": "numbers to predict. For a yes/no question, use --positive",
    "positive": "counts as 1; --positive chooses otherwise",
    "gauc_by": "also report the AUC within each user's rows",
    "bins": "suits the number of rows with the rarer outcome",
}
_COLUMN_COMMENTS = {
    "bins": "the exact value matters, so each has a bin",
    "ids_of": "an id has the same embedding in both columns",
}
_DEEP_COMMENTS = {
    "epochs": "at most",
    "batch_size": "suits the number of rows",
    "patience": "evaluations without a gain; then training stops and keeps the best model",
    "plateau_factor": "the learning rates fall by this factor after each evaluation without a gain",
    "l2": "keeps the weights small",
    "initial_accumulator": "slows ids that were seen only a few times",
}
_LINEAR_COMMENTS = {
    "batch_size": "all the rows, so that l2 reaches every id at every step",
    "l2": "keeps the weights small, most of all those of rare ids",
    "decay_rate": "lr falls to this share over decay_steps",
}
_LAYOUT_HINT = """
# More ranks train the same model.
# [layout]
# trainers = 2
# pservers = 1
"""


def describe_size(profile: Profile) -> str:
    rows = f"{profile.rows:,} rows"
    return rows if profile.complete else f"over {rows}"


def job_text(data: Section, choice: Choice) -> str:
    """Return the text of the job file. `data` is its whole [data] section."""
    profile = choice.recipe.profile
    lines = _comment_lines(f"Written by mpips init, for {describe_size(profile)}. Paths are relative to this file.")
    for warning in profile.warnings:
        lines += _comment_lines(f"Warning: {warning}")
    lines += _data_lines(profile, data)
    lines += _column_lines(profile)
    lines += _recipe_lines(choice)
    lines.append(_LAYOUT_HINT)
    return "\n".join(lines)


def _data_lines(profile: Profile, data: Section) -> Iterator[str]:
    comments = _data_comments(profile)
    yield ""
    yield "[data]"
    for key, value in data.items():
        if key in ("bins", "column"):  # The first follows "binned", and the second has sections of its own.
            continue
        if key in ROLES:
            yield from _role_lines(profile, key)
        elif key in ("train", "test", "label"):
            yield _assignment(key, _unwrap_single(value), comments.get(key))
        else:
            yield _assignment(key, value, comments.get(key))
        if key == "binned":
            yield _assignment("bins", data["bins"], comments["bins"])
    for name, verdict in profile.unused_folders.items():
        yield from _comment_lines(f"The folders' column {quoted(name)} is not used: {verdict.reason}.")


def _data_comments(profile: Profile) -> dict[str, str]:
    """Return the comments on the keys of [data], some of which depend on the data."""
    comments = dict(_DATA_COMMENTS)
    if profile.time_column:
        comments["valid"] = f"the newest rows, since they are in the order of {quoted(profile.time_column)}"
    if profile.labels.binary:
        comments["label"] = _describe_positive_rates(profile.labels)
    keys = profile.columns_with_role("key")
    if keys:
        comments["key"] = f"{profile.verdicts[keys[0]].reason}; copied to predictions"
    return comments


def _describe_positive_rates(labels: Labels) -> str:
    rates = []
    for target in labels.targets:
        positive_rows = (target == 1).sum()
        labeled_rows = (target >= 0).sum()
        rates.append(f"{positive_rows / labeled_rows:.1%}")
    return f"{', '.join(rates)} positive"


def _role_lines(profile: Profile, role: str) -> Iterator[str]:
    """Yield the list of a role's columns. A column with two roles has its reason under the first."""
    yield ""
    yield f"# {_ROLE_COMMENTS[role]}"
    yield f"{role} = ["
    for name in profile.columns_with_role(role):
        verdict = profile.verdicts[name]
        first_role = verdict.roles[0]
        reason = verdict.reason if role == first_role else f"also {first_role}"
        yield f"    {_toml_value(pattern_for(name))},  # {reason}"
    yield "]"


def _column_lines(profile: Profile) -> Iterator[str]:
    for name, section in column_sections(profile).items():
        yield ""
        yield f"[data.column.{_toml_value(name)}]"
        for key, value in section.items():
            yield _assignment(key, value, _COLUMN_COMMENTS.get(key))


def _recipe_lines(choice: Choice) -> Iterator[str]:
    comments = _LINEAR_COMMENTS if choice.recipe.model_name == "lr" else _DEEP_COMMENTS
    for name, section in choice.recipe.sections.items():
        yield ""
        yield f"[{name}]"
        if name == "model":
            yield from _comment_lines(choice.reason)
        for key, value in section.items():
            yield _assignment(key, value, comments.get(key))


def _unwrap_single(value: object) -> object:
    """Return the item of a list of one, and any other value as it is."""
    if isinstance(value, list) and len(value) == 1:
        return value[0]
    return value


def _comment_lines(text: str) -> list[str]:
    return textwrap.wrap(text, _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# ")


def _assignment(key: str, value: object, comment: str | None = None) -> str:
    line = f"{key} = {_toml_value(value)}"
    return f"{line}  # {comment}" if comment else line


def _toml_value(value: object) -> str:
    """Return a value in TOML on one line, which tomli_w does not offer for lists and tables."""
    if isinstance(value, dict):
        assignments = ", ".join(_assignment(key, item) for key, item in value.items())
        return f"{{ {assignments} }}"
    if isinstance(value, list):
        items = ", ".join(_toml_value(item) for item in value)
        return f"[{items}]"
    document = tomli_w.dumps({"key": value})
    return document.removeprefix("key = ").removesuffix("\n")
