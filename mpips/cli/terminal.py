"""Shows a run as it goes: a progress bar on a terminal, and plain lines in a batch log."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NotRequired, TypedDict

from mpips.comm import library
from mpips.errors import printable

if TYPE_CHECKING:
    import rich.progress

_SECONDS_PER_LINE = 5.0


class _Progress(TypedDict):
    """The `progress` attribute of the record that rank 0 logs for a step."""

    step: int
    steps: int
    samples: int
    seconds: float
    loss: NotRequired[float]
    """A party without the label has no loss."""


class _Work(TypedDict):
    """The `work` attribute of a record about long work other than steps."""

    what: str
    done: int
    total: int


class _Display(logging.Handler):
    """Shows mpips's log records on the standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: rich.progress.Progress | None = None
        self._first_progress: _Progress | None = None
        self._next_line_time = 0.0
        self._work_start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        progress = getattr(record, "progress", None)
        work = getattr(record, "work", None)
        if progress:
            self._show_progress(progress)
        elif work:
            self._show_work(work)
        elif record.levelno >= logging.WARNING:
            self._show_line(f"warning: {record.getMessage()}")
        else:
            self._show_line(record.getMessage())

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = None

    def _show_line(self, text: str) -> None:
        if self._bar is not None:
            self._bar.console.print(text, markup=False, highlight=False, soft_wrap=True)
        else:
            print(text, file=sys.stderr, flush=True)

    def _show_progress(self, progress: _Progress) -> None:
        if self._first_progress is None:
            self._first_progress = progress
        self._show_bar(_progress_text(self._first_progress, progress), progress["step"], progress["steps"])

    def _show_work(self, work: _Work) -> None:
        if work["done"] == work["total"]:
            self.close_bar()
            self._next_line_time = 0.0
            return
        if work["done"] == 0:
            self._work_start = time.monotonic()
            self._next_line_time = self._work_start + _SECONDS_PER_LINE  # Short work leaves no line in a log.
        self._show_bar(_work_text(work, time.monotonic() - self._work_start), work["done"], work["total"])

    def _show_bar(self, text: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = _open_bar()
            (task_id,) = self._bar.task_ids
            self._bar.update(task_id, completed=done, total=total, description=text)
        elif time.monotonic() >= self._next_line_time:
            self._next_line_time = time.monotonic() + _SECONDS_PER_LINE
            print(text, file=sys.stderr, flush=True)


_DISPLAY = _Display()


def say(text: str) -> None:
    """Print a command's result, only once however many ranks run the command."""
    if library.launched_rank() == 0:
        _DISPLAY.close_bar()
        print(printable(text), flush=True)


def say_script(text: str) -> None:
    """Like `say`, but a file or a pipe gets every character as it is."""
    if sys.stdout.isatty():
        say(text)
    elif library.launched_rank() == 0:
        print(text, flush=True)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Show everything that mpips logs, while the context lasts."""
    logger = logging.getLogger("mpips")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_DISPLAY)
    logger.propagate = False
    try:
        yield
    finally:
        _DISPLAY.close_bar()
        logger.removeHandler(_DISPLAY)


def _progress_text(first: _Progress, now: _Progress) -> str:
    """Return the step and the loss, with the speed and the time left as measured since the `first` report."""
    pieces = [f"step {now['step']:,}/{now['steps']:,}"]
    if "loss" in now:
        pieces.append(f"loss {now['loss']:.4f}")
    seconds = now["seconds"] - first["seconds"]
    steps_done = now["step"] - first["step"]
    if seconds > 0 and steps_done > 0:  # A restart repeats steps.
        samples_per_second = (now["samples"] - first["samples"]) / seconds
        steps_left = now["steps"] - now["step"]
        pieces.append(f"{samples_per_second:,.0f} samples/s")
        pieces.append(f"{_as_clock(round(steps_left * seconds / steps_done))} left")
    return "  ".join(pieces)


def _work_text(work: _Work, seconds: float) -> str:
    """Return what is done, and the time left if the work goes on as it has for these `seconds`."""
    text = f"{work['what']}  {work['done']:,}/{work['total']:,}"
    if work["done"] == 0:
        return text
    seconds_left = seconds * (work["total"] - work["done"]) / work["done"]
    return f"{text}  {_as_clock(round(seconds_left))} left"


def _as_clock(seconds: int) -> str:
    """Return a duration as H:MM:SS."""
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


def _open_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    bar = Progress(
        BarColumn(bar_width=14),
        TextColumn("{task.description}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bar.add_task("")
    bar.start()
    return bar
