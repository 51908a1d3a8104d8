"""One of the ranks that mpips starts by itself."""

import logging
import os
import sys
from functools import partial

from mpips.comm import library, parent
from mpips.comm.watch import print_error
from mpips.comm.world import World
from mpips.errors import Error
from mpips.runtime.tasks import perform


def main() -> int:
    line = parent.Parent(library.launched_rank())

    def report(error: Error) -> None:
        if not line.tell("failed", error):
            print_error(error)

    logging.getLogger("mpips").setLevel(logging.DEBUG)
    logging.getLogger("mpips").addHandler(line)
    try:
        with World(library.launched_world(int(os.environ[parent.RANKS]))) as world:
            world.watch.report = report
            task = world.broadcast(line.task, "the task")
            line.tell("done", perform(task, world, partial(line.tell, "scores")))
    except Error as error:
        report(error)
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
