"""A party that dies after the parties have agreed on a plan, and before their ranks have connected."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.support import shell
from tests.support.parties import TWO
from tests.system.faults.launches import Launch


def write_job(split, folder, pservers):
    """With a pserver, a party's ranks are new processes. Without, its command is its only rank."""
    layouts = {f"parties.{party}.layout.pservers": count for party, count in pservers.items()}
    shell.write_job(folder / "job.toml", split.apart(layouts | {"train.timeout": 600, "train.epochs": 10**6}))


@pytest.mark.parametrize(
    ("survivor", "pservers", "killed", "message"),
    [
        ("guest", 1, "the command", "The party host died"),
        ("guest", 0, "a rank", "The party host failed"),
        ("host", 0, "the command", "The party guest died"),
        ("host", 1, "a rank", "The party guest failed"),
    ],
)
def test_the_other_party_ends_long_before_its_timeout(split, tmp_path, survivor, pservers, killed, message):
    (victim,) = set(TWO) - {survivor}
    write_job(split, tmp_path, {survivor: pservers, victim: 1})
    with Launch(tmp_path, "--party", survivor) as surviving, Launch(tmp_path, "--party", victim) as dying:
        first_rank = dying.rank(0)
        os.kill(first_rank, signal.SIGSTOP)  # So that it cannot connect.
        os.kill(first_rank if killed == "a rank" else dying.process.pid, signal.SIGKILL)
        assert surviving.end(30) == 1
    assert message in shell.only_error(surviving.output)
    assert "Training on" not in surviving.output


def tcp_sockets_of(process):
    lines = Path("/proc/net/tcp").read_text().splitlines()[1:]
    all_sockets = {f"socket:[{line.split()[9]}]" for line in lines}
    opened = set()
    for descriptor in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            opened.add(str(descriptor.readlink()))
    return opened & all_sockets


def test_the_commands_hang_up_once_their_ranks_have_connected(split, tmp_path):
    write_job(split, tmp_path, dict.fromkeys(TWO, 1))
    with Launch(tmp_path, "--party", "guest") as guest, Launch(tmp_path, "--party", "host") as host:
        guest.run /= "guest"
        guest.train(3)
        assert tcp_sockets_of(guest.rank(0))
        assert not tcp_sockets_of(guest.process.pid) and not tcp_sockets_of(host.process.pid)
        host.process.send_signal(signal.SIGUSR1)
        assert (guest.end(30), host.end(30)) == (75, 75)
