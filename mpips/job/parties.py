"""A federation's job file, and the job that each party makes of it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mpips.job.data import DataSettings
from mpips.job.section import FileName, Names, Section
from mpips.job.settings import Job, Layout

FILE_KEYS = ("certificate", "private_key", "secret_file")
_OWN_KEYS = ("private_key", "secret_file", "listen")


def checked_name(name: str) -> str:
    """A party's name is also a folder's, and a part of dotted keys."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f'"{name}" cannot name a party. Use up to 64 letters, digits, _ and -')
    return name


def host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]{1,253})):([0-9]{1,5})", address)
    if not (found and 0 < int(found[3]) < 65536):
        raise ValueError(f'"{address}" should be HOST:PORT, such as "gateway.example.org:7400"')
    return found[1] or found[2], int(found[3])


def _checked_address(address: str) -> str:
    host_and_port(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


class PartyData(DataSettings):
    """The keys of `[data]`, of which two differ."""

    label: Names = Field(default=[])
    """The label column. Exactly one party has it."""
    key: str
    """The column that joins the parties' rows. No two rows of a party may have the same value in it."""

    @model_validator(mode="after")
    def _only_labels_are_weighed(self) -> Self:
        for key in ("positive", "weight", "gauc_by"):
            if not self.label and getattr(self, key) is not None:
                raise ValueError(f"{key} has no effect without a label; move it to the party that has the label")
        return self


class Contact(Section):
    """One party of a federation. Its `data` and `layout` take the place of `[data]` and `[layout]`."""

    certificate: FileName | None = None
    """From `mpips certs`. With `--party`, each side accepts only the certificate that its own job names."""
    private_key: FileName | None = None
    """The key of that certificate. Only the party itself has it."""
    secret_file: FileName | None = None
    """The source of the party's initial weights, and of the defense's noise. By default both come from the seed."""
    address: Address | None = None
    """`HOST:PORT`, for the one party that listens. The others dial it."""
    listen: Address | None = None
    """Where that party listens, if `address` is forwarded to it. By default, `address` itself."""


class Party(Contact):
    data: PartyData | None = None
    layout: Layout = Layout()

    def anchored(self, folder: Path) -> Self:
        files = {key: str(folder / Path(path).expanduser()) for key in FILE_KEYS if (path := getattr(self, key))}
        return self.model_copy(update=files | {"data": self.data and self.data.anchored(folder)})


class FederationSettings(Section):
    """For a job with `[parties]`."""

    defense: Literal["none", "max_norm", "gaussian"] = "max_norm"
    """The noise that the party with the label adds to the gradients that it sends back."""


class PartyJob(Job):
    """What one party runs. It holds nothing of the others but their names, certificates and address."""

    data: PartyData
    party: str
    label_party: str | None = None
    """Known once the parties have met."""
    parties: dict[str, Contact]
    federation: FederationSettings

    @model_validator(mode="after")
    def _keeps_step(self) -> Self:
        if self.train.mode == "async":
            raise ValueError('train.mode = "async" cannot be used with parties, which must take each step together')
        return self

    @property
    def own(self) -> Contact:
        return self.parties[self.party]

    @property
    def others(self) -> list[str]:
        return [name for name in self.parties if name != self.party]

    def as_file(self) -> dict[str, Any]:
        plain = {key: value for key, value in self.as_dict().items() if key not in ("party", "label_party")}
        plain["parties"][self.party] |= {key: plain.pop(key) for key in ("data", "layout")}
        return plain


class Federation(Section):
    """The sections that only a federation's job file has. The others go into each party's job."""

    parties: dict[str, Party]
    federation: FederationSettings = FederationSettings()

    @model_validator(mode="after")
    def _can_meet(self) -> Self:
        if len({checked_name(name).lower() for name in self.parties}) < max(len(self.parties), 2):
            raise ValueError("a federation needs two or more [parties.NAME], whose names differ by more than case")
        known = [party.data for party in self.parties.values() if party.data]
        labeled = [name for name, party in self.parties.items() if party.data and party.data.label]
        if labeled[1:] or (not labeled and len(known) == len(self.parties)):
            raise ValueError(f"exactly one party has data.label, but here {' and '.join(labeled) or 'none'} do")
        listeners = [name for name, party in self.parties.items() if party.address]
        if listeners[1:]:
            raise ValueError(f"only the party that listens has an address, but here {' and '.join(listeners)} do")
        for name, party in self.parties.items():
            if party.listen and not party.address:
                raise ValueError(f"parties.{name}.listen has no effect without parties.{name}.address")
        return self

    def values_of(self, name: str) -> dict[str, Any]:
        """What a party's job has of these sections."""
        contacts = {
            other: {key: getattr(party, key) for key in Contact.model_fields if other == name or key not in _OWN_KEYS}
            for other, party in sorted(self.parties.items())
        }
        own = self.parties[name]
        return dict(self) | {"party": name, "data": own.data, "layout": own.layout, "parties": contacts}


def kind_of(saved: Mapping[str, Any]) -> type[Job]:
    """Of the job that `as_dict` gave these values."""
    return PartyJob if "party" in saved else Job


def restored(saved: Mapping[str, Any]) -> Job:
    return kind_of(saved).model_validate(saved)


def party_of(job: Job) -> str | None:
    return job.party if isinstance(job, PartyJob) else None
