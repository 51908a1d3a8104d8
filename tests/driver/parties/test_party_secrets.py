from pathlib import Path

import pytest

from mpips.driver.parties import party_secrets
from mpips.errors import JobError
from mpips.job.loading import load_all


@pytest.fixture
def job_with(split):
    def job(owner):
        """The guest's job, with the secret of this party, or with none."""
        secret = {"parties.guest.secret_file": split.contacts[owner]["secret_file"]} if owner else {}
        return load_all(split.job(secret))[0]

    return job


@pytest.mark.parametrize(
    ("before", "now", "message"),
    [
        ("guest", "shop", "holds another secret"),
        ("guest", None, "began with parties.guest.secret_file, which is now not set"),
        (None, "guest", "began without parties.guest.secret_file"),
    ],
)
def test_any_change_is_refused_even_before_the_first_checkpoint(job_with, tmp_path, before, now, message):
    party_secrets.record(job_with(before), tmp_path, resume=True)
    party_secrets.check_unchanged(job_with(before), tmp_path)
    with pytest.raises(JobError, match=message):
        party_secrets.check_unchanged(job_with(now), tmp_path)


def test_a_record_is_salted_and_does_not_hold_the_secret(job_with, split, tmp_path):
    hashes = set()
    for _ in range(2):
        party_secrets.record(job_with("guest"), tmp_path, resume=False)
        text = (tmp_path / "secret_check.json").read_text()
        assert Path(split.contacts["guest"]["secret_file"]).read_text().strip() not in text
        hashes.add(text.partition("scrypt")[2])
    assert len(hashes) == 2


@pytest.mark.parametrize("content", [b"", b"[]", b'{"salt": "xy", "scrypt": null}', b"\xff"])
def test_a_damaged_record_is_named(job_with, tmp_path, content):
    (tmp_path / "secret_check.json").write_bytes(content)
    with pytest.raises(JobError, match=r"secret_check\.json is damaged"):
        party_secrets.check_unchanged(job_with("guest"), tmp_path)
