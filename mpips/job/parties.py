"""A federation's job file, and the job that each party makes of it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from mpips.job.data import DataSettings
from mpips.job.section import FileName, Names, Section, as_list
from mpips.job.settings import Job, Layout

FILE_KEYS = ("certificate", "private_key", "secret_file")
"""The keys of a party that are file paths."""
_PRIVATE_KEYS = ("private_key", "secret_file", "listen")
"""The keys of a party that no other party's job gets."""
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9_.-]{1,253})):(?P<port>[0-9]{1,5})")
_LARGEST_PORT = 65535
_DELTA = 1e-6


def checked_name(name: str) -> str:
    """Return a party's name, or raise a ValueError. The name must also do for a folder and in a dotted key."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f'"{name}" cannot name a party. Use up to 64 letters, digits, _ and -')
    return name


def host_and_port(address: str) -> tuple[str, int]:
    """Split HOST:PORT, or raise a ValueError. An IPv6 host is written in brackets."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 1 <= int(match["port"]) <= _LARGEST_PORT:
        raise ValueError(f'"{address}" should be HOST:PORT, such as "gateway.example.org:7400"')
    return match["ipv6"] or match["host"], int(match["port"])


def _checked_address(address: str) -> str:
    host_and_port(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


class PartyData(DataSettings):
    """A party has the same keys as `[data]`, but for `periods`. These two differ."""

    label: Names = Field(default=[])
    """The label column. Exactly one party has it."""
    key: str
    """The column that joins the parties' rows. No two rows of a party may have the same value in it."""

    @field_validator("periods", mode="before")
    @classmethod
    def _has_no_periods(cls, _value: object) -> object:
        raise ValueError("parties align their rows once in a run. Give train, and warm-start a run for each period")

    @field_validator("key", mode="before")
    @classmethod
    def _has_one_key(cls, value: object) -> object:
        names = as_list(value)
        if len(names) != 1:
            raise ValueError("parties join their rows by one column. Combine several into one, alike at every party")
        return names[0]

    @model_validator(mode="after")
    def _label_settings_have_label(self) -> Self:
        for key in ("weight", "gauc_by"):
            if not self.label and getattr(self, key) is not None:
                raise ValueError(f"{key} has no effect without a label; move it to the party that has the label")
        return self


class Contact(Section):
    """One party of a federation. Its `data` and `layout` take the place of `[data]` and `[layout]`."""

    certificate: FileName | None = None
    """From `mpips certs`. With `--party`, each side accepts only the certificate that its own job names."""
    private_key: FileName | None = None
    """The certificate's private key. Only the party itself has it."""
    secret_file: FileName | None = None
    """A file of random bytes that seeds the party's initial weights and the defense's noise. By default both come
    from `train.seed`."""
    address: Address | None = None
    """`HOST:PORT`, for the one party that listens. The others dial it."""
    listen: Address | None = None
    """Where the listening party binds, if `address` is forwarded to it. By default, `address` itself."""


class Party(Contact):
    # A docstring here would replace Contact's in the job reference.
    data: PartyData | None = None
    layout: Layout = Layout()

    def anchored(self, folder: Path) -> Self:
        """Return the party with its relative paths made absolute from `folder`."""
        changes: dict[str, object] = {}
        for key in FILE_KEYS:
            path = getattr(self, key)
            if path:
                changes[key] = str(folder / Path(path).expanduser())
        changes["data"] = None if self.data is None else self.data.anchored(folder)
        return self.model_copy(update=changes)


class FederationSettings(Section):
    """For a job with `[parties]`."""

    defense: Literal["none", "max_norm", "gaussian", "private_labels", "private_sums"] = "max_norm"
    """What the party with the label does to hide it. `max_norm` and `gaussian` add noise to the gradients, which does
    not hide labels. The other parties learn only from flipped labels with `private_labels`, and only from noisy sums
    of labels with `private_sums`. See [Privacy](privacy.md)."""
    epsilon: Annotated[float, Field(ge=0.01, le=20)] | None = None
    """The budget ε of `private_labels` or `private_sums`, which require it. Less hides more."""
    delta: Annotated[float, Field(ge=1e-12, le=0.01)] | None = Field(
        default_factory=lambda given: _DELTA if given.get("defense") == "private_sums" else None
    )
    """The budget δ of `private_sums`: 1e-6 by default."""

    @model_validator(mode="after")
    def _budget_takes_effect(self) -> Self:
        if self.is_private and self.epsilon is None:
            raise ValueError(f'the defense "{self.defense}" needs a budget; set epsilon, such as 1.0')
        if not self.is_private and self.epsilon is not None:
            raise ValueError('epsilon has no effect unless defense is "private_labels" or "private_sums"')
        if self.defense != "private_sums" and self.delta is not None:
            raise ValueError('delta has no effect unless defense is "private_sums"; remove it')
        if self.defense == "private_sums" and self.delta is None:
            raise ValueError('the defense "private_sums" needs a delta; leave the key out for its default')
        return self

    @property
    def is_private(self) -> bool:
        """Whether the other parties learn from one release, and the run has two phases."""
        return self.defense in ("private_labels", "private_sums")

    @property
    def adds_gradient_noise(self) -> bool:
        return self.defense in ("max_norm", "gaussian")


class PartyJob(Job):
    """What one party runs. It holds nothing of the others but their names, certificates and address."""

    data: PartyData
    party: str
    label_party: str | None = None
    """Known once the parties have met."""
    parties: dict[str, Contact]
    federation: FederationSettings

    @model_validator(mode="after")
    def _mode_is_sync(self) -> Self:
        if self.train.mode == "async":
            raise ValueError('train.mode = "async" cannot be used with parties, which must take each step together')
        return self

    @model_validator(mode="after")
    def _private_labels_are_yes_or_no(self) -> Self:
        if not self.federation.is_private:
            return self
        reason = f'cannot be used with the defense "{self.federation.defense}", which hides only yes/no labels'
        if any(self.train.loss_of(label) == "mse" for label in self.data.label):
            raise ValueError(f'train.loss = "mse" {reason}')
        if self.data.soft_labels:
            raise ValueError(f"data.soft_labels {reason}")
        return self

    @property
    def has_loss(self) -> bool:
        return bool(self.data.label)

    @property
    def contact(self) -> Contact:
        """This party's own certificate, secrets and address."""
        return self.parties[self.party]

    @property
    def others(self) -> list[str]:
        """The names of the other parties."""
        return [name for name in self.parties if name != self.party]

    def as_file(self) -> dict[str, Any]:
        """Return `as_dict` as a federation's job file has it, with data and layout under [parties.NAME]."""
        values = self.as_dict()
        del values["party"]
        values.pop("label_party", None)
        for section in ("data", "layout"):
            values["parties"][self.party][section] = values.pop(section)
        return values


class Federation(Section):
    """The sections that only a federation's job file has. The others go into each party's job."""

    parties: dict[str, Party]
    federation: FederationSettings = FederationSettings()

    @model_validator(mode="after")
    def _parties_can_work_together(self) -> Self:
        self._check_names()
        self._check_label()
        self._check_addresses()
        return self

    def _check_names(self) -> None:
        distinct_names = {checked_name(name).lower() for name in self.parties}
        if len(self.parties) < 2 or len(distinct_names) < len(self.parties):
            raise ValueError("a federation needs two or more [parties.NAME], whose names differ by more than case")

    def _check_label(self) -> None:
        labeled = [name for name, party in self.parties.items() if party.data and party.data.label]
        # A party's own job file may leave out the others' data, and so the label.
        has_all_data = all(party.data is not None for party in self.parties.values())
        if len(labeled) > 1 or (has_all_data and not labeled):
            raise ValueError(f"exactly one party has data.label, but here {' and '.join(labeled) or 'none'} do")

    def _check_addresses(self) -> None:
        listeners = [name for name, party in self.parties.items() if party.address]
        if len(listeners) > 1:
            raise ValueError(f"only the party that listens has an address, but here {' and '.join(listeners)} do")
        for name, party in self.parties.items():
            if party.listen and not party.address:
                raise ValueError(f"parties.{name}.listen has no effect without parties.{name}.address")

    def anchored(self, folder: Path) -> Self:
        """Return the federation with its relative paths made absolute from `folder`."""
        parties = {name: party.anchored(folder) for name, party in self.parties.items()}
        return self.model_copy(update={"parties": parties})

    def values_of(self, name: str) -> dict[str, object]:
        """Return the values that the `PartyJob` of the party `name` takes from these sections."""
        contacts = {}
        for contact_name, party in sorted(self.parties.items()):
            keys = list(Contact.model_fields)
            if contact_name != name:
                keys = [key for key in keys if key not in _PRIVATE_KEYS]
            contacts[contact_name] = {key: getattr(party, key) for key in keys}
        return {
            "parties": contacts,
            "federation": self.federation,
            "party": name,
            "data": self.parties[name].data,
            "layout": self.parties[name].layout,
        }


def job_class_of(saved: Mapping[str, object]) -> type[Job]:
    """Return the class of the job whose `as_dict` gave `saved`."""
    return PartyJob if "party" in saved else Job


def restored(saved: Mapping[str, object]) -> Job:
    """Return the job whose `as_dict` gave `saved`."""
    return job_class_of(saved).model_validate(saved)


def party_of(job: Job) -> str | None:
    """Return the name of the party that runs a job, or None outside a federation."""
    return job.party if isinstance(job, PartyJob) else None
