"""Notices that a party's secret has changed, from a salted and slow hash of it that stays in the party's folder."""

import hashlib
import json
import secrets

from mpips.federation.credentials import secret_of
from mpips.job.parties import PartyJob

_SALT_BYTES = 16
_SCRYPT = {"n": 2**15, "r": 8, "p": 3, "maxmem": 1 << 26, "dklen": 32}
"""Each guess at a weak secret then takes 32 MB and a good part of a second. Saved checks depend on these numbers."""


def new_check(job: PartyJob) -> str:
    """Return the JSON from which `change_since` can tell whether the secret, or the lack of one, is as it is now."""
    salt = secrets.token_bytes(_SALT_BYTES)
    return json.dumps({"salt": salt.hex(), "scrypt": _hash_of_secret(job, salt)}) + "\n"


def change_since(check: str, job: PartyJob) -> str | None:
    """Say how the party's secret has changed, or return None if it has not. Raise ValueError for a damaged check."""
    match json.loads(check):
        case {"salt": str(salt), "scrypt": str() | None as before}:
            now = _hash_of_secret(job, bytes.fromhex(salt))
        case _:
            raise ValueError("not a check of a secret")
    job_key = f"parties.{job.party}.secret_file"
    if now == before:
        return None
    if before is None:
        return f"the run began without {job_key}, which is now set"
    if now is None:
        return f"the run began with {job_key}, which is now not set"
    return f"{job_key} ({job.contact.secret_file}) holds another secret than the run began with"


def _hash_of_secret(job: PartyJob, salt: bytes) -> str | None:
    secret = secret_of(job)
    if secret is None:
        return None
    return hashlib.scrypt(secret, salt=salt, **_SCRYPT).hex()
