"""Turns a job's [model] section into a graph: finds the model function, checks its arguments, and traces it."""

import contextlib
import inspect
import runpy
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path

from mpips.errors import JobError, RunError, suggest
from mpips.graph.graph import Graph, feeding
from mpips.job.settings import ModelSettings
from mpips.models import ctr, interactions, multitask, retrieval, sequences, split, towers
from mpips.nn.tracing import ModelFunction, trace
from mpips.schema import PartyColumns, Schema

BUILT_IN: dict[str, ModelFunction] = {
    "lr": ctr.lr,
    "fm": ctr.fm,
    "dnn": ctr.dnn,
    "wide_deep": ctr.wide_deep,
    "deepfm": ctr.deepfm,
    "dcn_v2": interactions.dcn_v2,
    "tabular": interactions.tabular,
    "dlrm": interactions.dlrm,
    "two_tower": towers.two_tower,
    "mmoe": towers.mmoe,
    "ple": multitask.ple,
    "esmm": multitask.esmm,
    "din": sequences.din,
    "bst": sequences.bst,
    "retrieval": retrieval.retrieval,
    "split_dnn": split.split_dnn,
}

_MPIPS_FOLDER = Path(__file__).parent.parent
_STANDARD_LIBRARY_FOLDER = Path(traceback.__file__).parent

_IMPORT_LOCK = threading.Lock()
"""Running a model's file changes `sys` for a while, and the parties of one launch trace in threads side by side."""


def build(settings: ModelSettings, schema: Schema, owners: PartyColumns | None = None) -> tuple[Graph, ModelSettings]:
    """Return the model's graph, and its settings with the function's defaults filled in.

    In a federation, `owners` says which party has each column.
    """
    with _reporting_mistakes(settings):
        function = _function_of(settings)
        defaults = _checked_defaults(function, settings.arguments)
        graph = trace(function, schema, settings.arguments, owners)
        _check_in_batch_softmax(graph, is_federated=owners is not None)
    return graph, _filled(settings, defaults)


def with_defaults(settings: ModelSettings) -> ModelSettings:
    """Return the settings as `build` does, without tracing the model."""
    with _reporting_mistakes(settings):
        return _filled(settings, _checked_defaults(_function_of(settings), settings.arguments))


def _filled(settings: ModelSettings, defaults: dict[str, object]) -> ModelSettings:
    arguments = defaults | settings.arguments
    recorded = {key: value for key, value in arguments.items() if _fits_job_file(value)}
    return ModelSettings(name=settings.name, **recorded)


def _check_in_batch_softmax(graph: Graph, *, is_federated: bool) -> None:
    if is_federated and graph.of_kind("in_batch_softmax"):
        raise JobError("a federation cannot train with in_batch_softmax; use a model that scores each row")
    if any(op.kind == "in_batch_softmax" for op in feeding(graph.ops, graph.predictions)):
        raise JobError("in_batch_softmax is a loss, so return it in Outputs(losses=...), and not in a score or vector")


def check_keys(settings: ModelSettings) -> None:
    """Check what needs no data: that the model exists, and that it takes the keys of [model]."""
    with _reporting_mistakes(settings):
        _checked_defaults(_function_of(settings), settings.arguments)


@contextlib.contextmanager
def _reporting_mistakes(settings: ModelSettings) -> Iterator[None]:
    try:
        yield
    except RunError:  # Another party has gone.
        raise
    except Exception as error:  # Whatever the user's code raises is a mistake in the job.
        raise JobError(_describe_mistake(error, settings)) from error


def _function_of(settings: ModelSettings) -> ModelFunction:
    return _find_function(settings.name) if isinstance(settings.name, str) else settings.name


def _find_function(name: str) -> ModelFunction:
    """Return the function that `name` means: a built-in model, or "file.py:function"."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    file, colon, function_name = name.rpartition(":")
    if not colon:
        raise JobError(f'model.name should be {", ".join(BUILT_IN)} or "file.py:function".{suggest(name, BUILT_IN)}')
    if not Path(file).is_file():
        raise JobError(f"there is no file {file}")
    functions = _functions_in_file(file)
    if function_name not in functions:
        raise JobError(f'the file has no function "{function_name}".{suggest(function_name, functions)}')
    return functions[function_name]


def _functions_in_file(file: str) -> dict[str, ModelFunction]:
    """Run a Python file, and return its callables by name. Like a script, the file can import its neighbors."""
    folder = str(Path(file).parent)
    with _IMPORT_LOCK:
        sys.path.insert(0, folder)
        try:
            namespace = runpy.run_path(file, run_name=Path(file).stem)
        finally:
            sys.path.remove(folder)
    return {name: value for name, value in namespace.items() if callable(value)}


def _checked_defaults(function: ModelFunction, job_keys: Collection[str]) -> dict[str, object]:
    """Check the job's keys against the function's signature, and return the defaults of its arguments."""
    parameters = list(inspect.signature(function).parameters.values())
    defaults = {}
    takes_any_key = False
    for parameter in parameters[1:]:  # The first is `x`.
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            defaults[parameter.name] = parameter.default
        elif parameter.kind == parameter.VAR_KEYWORD:
            takes_any_key = True

    for key in job_keys:
        if key not in defaults and not takes_any_key:
            hint = suggest(key, defaults) or f" It takes {', '.join(defaults) or 'no settings'}."
            raise JobError(f'unknown key "model.{key}".{hint}')
    for key, default in defaults.items():
        if default is inspect.Parameter.empty and key not in job_keys:
            raise JobError(f"model.{key} is required")

    defaults.pop("name", None)  # In [model], that key names the function.
    return defaults


def _fits_job_file(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _fits_job_file(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(_fits_job_file(item) for item in value)
    return isinstance(value, str | int | float)


def _describe_mistake(error: Exception, settings: ModelSettings) -> str:
    """Return one sentence that says where the model went wrong, and how."""
    location = _innermost_user_line(error)
    if location is None:
        name = settings.model_dump(mode="json", include={"name"})["name"]
        location = f'model "{name}"'
    cause = str(error) if isinstance(error, JobError) else f"{type(error).__name__}: {error}"
    if not cause.endswith((".", "?")):
        cause += "."
    return f"{location}: {cause}"


def _innermost_user_line(error: Exception) -> str | None:
    """Return the file and line at which the error left the user's own code, if it passed through any."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not _is_library_file(frame.filename):
            return f"{frame.filename}, line {frame.lineno}"
    return None


def _is_library_file(filename: str) -> bool:
    if filename.startswith("<frozen") or "site-packages" in filename:
        return True
    path = Path(filename)
    return path.is_relative_to(_MPIPS_FOLDER) or path.is_relative_to(_STANDARD_LIBRARY_FOLDER)
