"""Compiles kernels with numba: once, into a cache that all ranks share."""

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numba
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from mpips.kernels import compiled_files
from mpips.kernels.processor import processor_digest

T = TypeVar("T")
Compiled = Any
"""A function that numba compiles. Numba declares no types."""

_PACKAGE = Path(__file__).parents[1]
_HELPER_FOLDERS = ("data", "kernels")
"""The only folders that may define helpers. Every process reads them as it starts, so the list is short."""
_HELPER_MARKS = (b"@inline", b"@intrinsic", b"intrinsic(")
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}  # Not "nnan" or "ninf": a diverged loss must stay visible.
_LOCK_POLL_SECONDS = 0.005
"""About as long as a rank holds a lock to load a kernel from the cache."""
_MOST_SECONDS_FOR_LOCK = 15
"""Longer than a kernel usually takes to compile."""
_SECONDS_BETWEEN_SIGNS = 0.1

_opening_cache = threading.Lock()
_signs_of_life: list[Callable[[], None]] = []
"""One for each `showing_life` block that is open."""


def kernel(function: Callable[..., object] | None = None, *, reorder: bool = False) -> Compiled:
    """Decorate a function that Python calls. With `reorder`, sums may be regrouped so that they vectorize."""
    if function is None:
        return functools.partial(kernel, reorder=reorder)
    options = {
        "nopython": True,
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _FAST_MATH if reorder else False,
    }
    return _Kernel(function, options)


def inline(function: Callable[..., object]) -> Compiled:
    """Decorate a helper that only kernels call. `helper_files` looks for `@inline`, in `_HELPER_FOLDERS`."""
    return numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


@functools.cache
def cache_folder() -> Path | None:
    """Return the first writable place for compiled kernels, or None if there is none.

    The cache notices a change to a kernel's own file only, so the folder's name carries a digest of all helpers.
    Each kind of processor has a folder of its own.
    """
    name = f"kernels-{helpers_digest(_PACKAGE)}-{processor_digest()}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen and _make_writable(Path(chosen, name)):
        return Path(chosen, name)

    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  (never raises)
    parents = [Path(user_cache, "mpips")]
    with contextlib.suppress(OSError):  # There may be no temporary folder with room.
        parents.append(Path(tempfile.gettempdir(), f"mpips-{os.getuid()}"))
    for parent in parents:
        # The cache holds code, so another user's folder will do only when it was asked for by name.
        if _make_writable(parent / name) and parent.stat().st_uid == os.getuid():
            return parent / name
    return None


def helper_files(package: Path) -> list[Path]:
    """Return the package's files that define an inline helper or an intrinsic. This file counts among them.

    A constant that kernels in other files read must be in such a file too, or they would keep its old value.
    """
    files = []
    for folder in _HELPER_FOLDERS:
        for path in (package / folder).rglob("[!.]*.py"):  # An editor's hidden file may be a link to nothing.
            text = path.read_bytes()
            if any(mark in text for mark in _HELPER_MARKS):
                files.append(path)
    return sorted(files)


def helpers_digest(package: Path) -> str:
    """Return a short digest of the helper files. It is the same whichever of them have been imported."""
    digest = hashlib.sha256()
    for path in helper_files(package):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _make_writable(folder: Path) -> bool:
    """Create the folder if it is missing, and return whether it can be written to."""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


@contextlib.contextmanager
def showing_life(show: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `show` now and then while the main thread waits for a kernel to compile."""
    _signs_of_life.append(show)
    try:
        yield
    finally:
        _signs_of_life.pop()


def while_showing_life(work: Callable[[], T]) -> T:
    """Return what `work` does. Inside `showing_life`, it runs in another thread, so that the main thread is free."""
    if not _signs_of_life or threading.current_thread() is not threading.main_thread():
        return work()
    pool = ThreadPoolExecutor(1, "mpips-compiler")
    future = pool.submit(work)
    pool.shutdown(wait=False)
    while not wait([future], _SECONDS_BETWEEN_SIGNS).done:
        _signs_of_life[-1]()
    return future.result()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold the file system's lock on a file.

    Where it has no locks, or the holder has stalled, ranks compile side by side, which costs only time.
    `FileLock` would fall back to a marker file there, which a killed rank leaves behind.
    """
    deadline = time.monotonic() + _MOST_SECONDS_FOR_LOCK
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context(path.open("w"))  # Closing the file releases the lock.
            while not filelock.lock_descriptor(file.fileno(), blocking=False) and time.monotonic() < deadline:
                time.sleep(_LOCK_POLL_SECONDS)
        yield


class _Kernel(CPUDispatcher):
    """Like `numba.njit(cache=True)`, with a checked cache. One rank compiles, and the others load its result."""

    def __init__(self, function: Callable[..., object], options: dict[str, object]) -> None:
        super().__init__(function, locals={}, targetoptions=options)
        self.targetctx: _LoadingContext = _LoadingContext(self.targetdescr.target_context)
        self._folder: Path | None = None

    def compile(self, signature: object) -> Compiled:
        """Load the code for these argument types from the cache, or else compile and save it."""
        with _opening_cache:
            if self._folder is None:
                self._open_cache()
        return while_showing_life(lambda: self._compile_in_turn(signature))

    def _open_cache(self) -> None:
        """This waits for the kernel's first call, since a process uses few of the kernels that it imports."""
        root = cache_folder()
        if root is None:
            return
        parent = root / f"{self.py_func.__module__}.{self.py_func.__name__}"
        if not _make_writable(parent):
            return
        # Numba reads this setting when caching is enabled. The user's own functions keep the user's folder.
        users_folder = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(parent)
        try:
            self.enable_caching()
        finally:
            numba.config.CACHE_DIR = users_folder
        self._folder = Path(self.stats.cache_path)

    def _compile_in_turn(self, signature: object) -> Compiled:
        if self._folder is None:
            return super().compile(signature)
        with _locked(self._folder / "lock"):
            compiled_files.remove_if_damaged(self._folder)
            misses = self.stats.cache_misses.total()
            try:
                compiled = super().compile(signature)
            except OSError:  # The code could not be saved, but numba has it.
                return super().compile(signature)
            if self.stats.cache_misses.total() > misses:
                compiled_files.seal(self._folder)
            return compiled


class _LoadingContext:
    """Numba's target context, as a kernel's cache sees it.

    Before each look into the cache, numba calls `refresh`, which sets up the whole compiler and takes half a second
    or more. Compiled code needs only numba's allocator. After a miss, the compiler refreshes the real context itself.
    """

    def __init__(self, context: object) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)
