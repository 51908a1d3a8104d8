"""Commands and terminal output."""

import atexit
import gc


def main() -> None:
    gc.set_threshold(100_000)  # Importing and planning make a great many objects, and hardly any garbage.
    atexit.register(gc.freeze)  # Nor need Python search them for any as it exits.
    from mpips.cli import commands

    commands.run()
