"""A party's private key, certificate and secret."""

import datetime
import hashlib
import os
import secrets
from pathlib import Path

from mpips.errors import JobError, require
from mpips.job.parties import PartyJob, checked_name
from mpips.job.settings import Job

_YEARS = 10
_SECRET_BYTES = range(16, 4097)


def create(party: str, folder: Path) -> tuple[dict[str, Path], str]:
    """Writes the three files. Returns them by their keys in a job, and the certificate's SHA-256."""
    require("cryptography", "federated")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    try:
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, checked_name(party))])
    except ValueError as error:
        raise JobError(f"{error}.") from None
    key, now, pem = (
        ec.generate_private_key(ec.SECP256R1()),
        datetime.datetime.now(datetime.UTC),
        serialization.Encoding.PEM,
    )
    # From yesterday, since the other party's clock may be behind.
    dates = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365 * _YEARS)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *dates)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files = {
        "certificate": (folder / f"{party}.crt", certificate.public_bytes(pem), 0o644),
        "private_key": (folder / f"{party}.key", private, 0o600),
        "secret_file": (folder / f"{party}.secret", f"{secrets.token_hex(32)}\n".encode(), 0o600),
    }
    try:
        for path in (path for path, *_ in files.values() if path.exists()):
            raise JobError(f"{path} exists, and a run may depend on it. Remove it, or choose another folder with -o.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content, mode in files.values():
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
    except OSError as error:
        raise JobError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    return {key: path for key, (path, *_) in files.items()}, certificate.fingerprint(hashes.SHA256()).hex()


def seed_for(job: Job, purpose: str) -> int:
    """The job's seed, unless it is that of a party with a secret. It must never be saved or sent."""
    if not isinstance(job, PartyJob) or job.own.secret_file is None:
        return job.train.seed
    where = f"parties.{job.party}.secret_file"
    try:
        with Path(job.own.secret_file).open("rb") as file:
            content = file.read(_SECRET_BYTES.stop)
    except OSError as error:
        raise JobError(f"{where}: cannot read {job.own.secret_file}: {error.strerror}.") from None
    if len(content) not in _SECRET_BYTES or len(secret := content.strip()) not in _SECRET_BYTES:
        raise JobError(f"{where}: {job.own.secret_file} should hold 16 to 4,096 random bytes. mpips certs writes one.")
    return int.from_bytes(hashlib.sha256(f"{purpose}\0{job.train.seed}\0".encode() + secret).digest())
