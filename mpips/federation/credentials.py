"""A party's private key, certificate and secret."""

import datetime
import hashlib
import os
import secrets
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from mpips.errors import JobError, require
from mpips.job.parties import PartyJob, checked_name
from mpips.job.settings import Job

_CERTIFICATE_LIFETIME = datetime.timedelta(days=10 * 365)
_CLOCK_ALLOWANCE = datetime.timedelta(days=1)
"""A certificate is valid from yesterday, since another party's clock may be behind."""

_NEW_SECRET_BYTES = 32
_LEAST_SECRET_BYTES = 16
_MOST_SECRET_BYTES = 4096

_PUBLIC_MODE = 0o644
_PRIVATE_MODE = 0o600


class CredentialFiles(NamedTuple):
    paths: dict[str, Path]
    """By their keys in a job's [parties.NAME]."""
    fingerprint: str
    """The certificate's SHA-256, in hex."""


class _KeyPair(NamedTuple):
    certificate_pem: bytes
    private_key_pem: bytes
    fingerprint: str


class _NewFile(NamedTuple):
    path: Path
    content: bytes
    mode: int


def create(party: str, folder: Path) -> CredentialFiles:
    """Write a party's certificate, private key and secret file into `folder`."""
    require("cryptography", "federated")
    pair = _new_key_pair(party)
    secret = f"{secrets.token_hex(_NEW_SECRET_BYTES)}\n".encode()
    files = {
        "certificate": _NewFile(folder / f"{party}.crt", pair.certificate_pem, _PUBLIC_MODE),
        "private_key": _NewFile(folder / f"{party}.key", pair.private_key_pem, _PRIVATE_MODE),
        "secret_file": _NewFile(folder / f"{party}.secret", secret, _PRIVATE_MODE),
    }
    try:
        _write_new_files(folder, files.values())
    except OSError as error:
        raise JobError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    paths = {job_key: file.path for job_key, file in files.items()}
    return CredentialFiles(paths, pair.fingerprint)


def _new_key_pair(party: str) -> _KeyPair:
    """Return a new private key, and a self-signed certificate in the party's name."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    try:
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, checked_name(party))])
    except ValueError as error:
        raise JobError(f"{error}.") from None
    private_key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=private_key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_ALLOWANCE,
        not_valid_after=now + _CERTIFICATE_LIFETIME,
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    certificate = builder.sign(private_key, hashes.SHA256())

    pem = serialization.Encoding.PEM
    return _KeyPair(
        certificate_pem=certificate.public_bytes(pem),
        private_key_pem=private_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        fingerprint=certificate.fingerprint(hashes.SHA256()).hex(),
    )


def _write_new_files(folder: Path, files: Collection[_NewFile]) -> None:
    """Write the files, unless any of them exists."""
    for file in files:
        if file.path.exists():
            raise JobError(
                f"{file.path} exists, and a run may depend on it. Remove it, or choose another folder with -o."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        descriptor = os.open(file.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode)
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(file.content)


def seed_for(job: Job, purpose: str) -> int:
    """Return the job's seed, or for a party with a secret, a hash of the purpose, the seed and the secret.

    The result must never be saved or sent.
    """
    secret = secret_of(job) if isinstance(job, PartyJob) else None
    if secret is None:
        return job.train.seed
    digest = hashlib.sha256(f"{purpose}\0{job.train.seed}\0".encode() + secret).digest()
    return int.from_bytes(digest)


def secret_of(job: PartyJob) -> bytes | None:
    """Read the party's secret, if it has one. It must never be saved or sent."""
    path = job.contact.secret_file
    if path is None:
        return None
    job_key = f"parties.{job.party}.secret_file"
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MOST_SECRET_BYTES + 1)
    except OSError as error:
        raise JobError(f"{job_key}: cannot read {path}: {error.strerror}.") from None
    secret = content.strip()
    if len(content) > _MOST_SECRET_BYTES or len(secret) < _LEAST_SECRET_BYTES:
        raise JobError(
            f"{job_key}: {path} should hold {_LEAST_SECRET_BYTES} to {_MOST_SECRET_BYTES:,} random bytes. "
            "mpips certs writes one."
        )
    return secret
