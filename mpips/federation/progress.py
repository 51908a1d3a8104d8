"""Reports how far a long exchange between the parties has come. The command line shows it as a progress bar."""

import logging

log = logging.getLogger("mpips")


def show_progress(what: str, done: int, total: int) -> None:
    """Call this with nothing done at the start, then now and then, and last with the total done."""
    log.debug("%s: %d of %d", what, done, total, extra={"work": {"what": what, "done": done, "total": total}})
