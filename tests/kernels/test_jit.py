"""Where compiled kernels are kept, what invalidates them, and what loading them costs."""

import errno
import fcntl
import importlib
import inspect
import os
import re
import sys
import tempfile
import threading
from pathlib import Path

import numba
import pytest
from numba.extending import is_jitted

import mpips
from mpips.kernels import jit
from mpips.kernels.processor import processor_digest
from tests.support import shell

PACKAGE = Path(mpips.__file__).parent


@pytest.fixture
def find_folder(tmp_path, monkeypatch):
    """`cache_folder` without its memory, with all the places that it tries under `tmp_path`."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return jit.cache_folder.__wrapped__


def test_each_place_that_cannot_be_written_gives_way_to_the_next(find_folder, tmp_path):
    for place in ("chosen", "user/mpips", f"mpips-{os.getuid()}"):
        folder = find_folder()
        assert folder == tmp_path / place / f"kernels-{jit.helpers_digest(PACKAGE)}-{processor_digest()}"
        assert folder.parent.stat().st_mode & 0o777 == 0o700
        folder.rmdir()
        folder.touch()
    assert find_folder() is None


def test_another_users_folder_is_used_only_when_it_is_named(find_folder, tmp_path, monkeypatch):
    other_user = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other_user)
    assert find_folder().parent == tmp_path / "chosen"
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    assert find_folder() is None


@pytest.mark.parametrize(
    ("text", "invalidates"),
    [
        ("@inline\ndef f(): ...", True),
        ("@intrinsic\ndef f(): ...", True),
        ("f = intrinsic(g)", True),
        ("@kernel\ndef f(): ...", False),
    ],
)
def test_the_digest_follows_the_files_that_define_helpers(tmp_path, text, invalidates):
    file = tmp_path / "data" / "formats" / "new.py"
    file.parent.mkdir(parents=True)
    file.write_text(text)
    before = jit.helpers_digest(tmp_path)
    file.write_text(f"{text}\nLIMIT = 2")
    assert (jit.helpers_digest(tmp_path) != before) == invalidates


def compiled_callees(module):
    """Yield the compiled functions that the module's kernels and helpers call by name."""
    for caller in filter(is_jitted, vars(module).values()):
        for name in caller.py_func.__code__.co_names:
            if is_jitted(vars(module).get(name)):
                yield vars(module)[name]


def test_the_digest_covers_all_that_kernels_call_in_other_files():
    covered = jit.helper_files(PACKAGE)
    assert Path(jit.__file__) in covered
    for path in PACKAGE.rglob("*.py"):
        if "@kernel" not in path.read_text():
            continue
        module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        for callee in compiled_callees(module):
            assert Path(inspect.getfile(callee.py_func)) in [path, *covered], f"{path} calls {callee.__name__}"


def test_no_helper_is_defined_outside_the_folders_that_the_digest_reads():
    defining = [
        path for path in PACKAGE.rglob("*.py") if re.search(r"@inline|@intrinsic|intrinsic\(", path.read_text())
    ]
    assert set(defining) <= set(jit.helper_files(PACKAGE))


def test_a_lock_waits_for_its_holder(tmp_path):
    entered = threading.Event()

    def enter():
        with jit._locked(tmp_path / "lock"):
            entered.set()

    with jit._locked(tmp_path / "lock"):
        threading.Thread(target=enter, daemon=True).start()
        assert not entered.wait(0.1)
    assert entered.wait(30)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_nothing_waits_on_a_file_system_without_locks(tmp_path, monkeypatch, code):
    def refuse(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with jit._locked(tmp_path / "lock"), jit._locked(tmp_path / "lock"):
        pass


SCRIPT = """
import sys
import numpy as np
from mpips.kernels.jit import kernel

@kernel
def ones(count):
    return np.ones(count)

print(ones(3).sum(), len(ones.stats.cache_hits), "numba.np.linalg" in sys.modules)
"""


def test_a_second_process_loads_a_kernel_without_setting_up_the_compiler(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(PACKAGE.parent)}
    assert shell.succeed(sys.executable, "script.py", cwd=tmp_path, env=variables) == "3.0 0 True\n"
    assert shell.succeed(sys.executable, "script.py", cwd=tmp_path, env=variables) == "3.0 1 False\n"
    assert list((tmp_path / "cache").glob("kernels-*/__main__.ones/*/*.nbc"))


def doubled(number):
    return 2 * number


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path / "kernels")
    (tmp_path / "kernels").mkdir()
    return tmp_path / "kernels"


def is_loaded():
    """Call a new dispatcher, as another process would, and return whether its code came from the cache."""
    function = jit.kernel(doubled)
    assert function(21) == 42
    return bool(function.stats.cache_hits)


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[: len(code) // 2], lambda code: code[:99] + bytes(99) + code[198:]],
    ids=["empty", "cut short", "zeroed"],
)
@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_damage_costs_one_compilation(cache, damage, pattern):
    assert not is_loaded()
    (file,) = cache.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert not is_loaded()
    assert is_loaded()


def test_a_cache_that_cannot_be_written_costs_a_compilation(cache):
    cache.rmdir()
    cache.touch()
    assert not is_loaded()


def test_a_disk_that_fills_costs_a_compilation(cache, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refuse)
        assert not is_loaded()
    assert not is_loaded()
    assert is_loaded()


def test_another_processor_has_another_folder(find_folder, monkeypatch):
    own = find_folder()
    monkeypatch.setattr(numba.config, "CPU_NAME", "nehalem")
    assert find_folder() != own


def test_a_rank_shows_life_while_it_waits_for_a_stalled_compiler_and_then_compiles_itself(cache, monkeypatch):
    monkeypatch.setattr(jit, "_MOST_SECONDS_FOR_LOCK", 0.5)
    threads = []
    stalled = jit.kernel(doubled)
    stalled._open_cache()
    with (
        jit._locked(Path(stalled.stats.cache_path, "lock")),
        jit.showing_life(lambda: threads.append(threading.current_thread())),
    ):
        assert not is_loaded()
    assert set(threads) == {threading.main_thread()}
