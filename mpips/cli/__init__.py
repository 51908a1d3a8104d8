"""Commands and terminal output."""

import gc


def main() -> None:
    gc.set_threshold(100_000)  # Importing and planning make a great many objects, and hardly any garbage.
    from mpips.cli import commands

    commands.run()
