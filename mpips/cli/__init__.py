"""Commands and terminal output."""


def main() -> None:
    from mpips.cli import commands

    commands.run()
