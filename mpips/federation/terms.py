"""What the parties settle before any data moves."""

import hashlib
import json
import math
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from mpips.errors import JobError
from mpips.federation.channel import LAUNCH_GREETING, Channel
from mpips.job.data import Split
from mpips.job.loading import leaves
from mpips.job.parties import PartyJob
from mpips.schema import BatchLayout

_PROTOCOL_VERSION = 2
"""Raise it with any change to what the parties say, or to the rows that make up a step."""

_TRAIN_KEYS_NOT_IN_TERMS = ("timeout", "log_every", "trace", "tensorboard", "group_rows")
"""Each party sets these for itself, except for `group_rows`, which is compared once the model is known."""

_TERMS_OF_TRAINING = ("train.epochs", "train.max_steps", "checkpoint.every_steps")
"""A resume may change these, and in phase two does so at one party alone. Scoring neither compares nor sends them."""

_FROM_FILES = "files"
_NONCE_LIMIT = 2**62
_MOST_QUOTED_CHARACTERS = 80

MODEL_TOPIC = "the model"
MODEL_FORM: TypeAdapter[list[str] | str] = TypeAdapter(list[str] | str)
"""A party sends a list of columns each time that its model asks for columns by name, and last the model's digest."""


class Hello(BaseModel):
    """The first thing that a party's launching process says."""

    model_config = ConfigDict(extra="forbid")

    has_label: bool
    parts: dict[str, str]
    """How the party gets its valid and test rows, for the parts that its job sets."""
    terms: dict[str, object]
    """The settings that must be the same at all parties."""
    nonce: int = Field(ge=1, lt=_NONCE_LIMIT)

    @property
    def parts_from_files(self) -> list[str]:
        """The parts that have files of their own."""
        return [part for part, origin in self.parts.items() if origin == _FROM_FILES]

    @property
    def held_out_parts(self) -> list[str]:
        """The parts that are held out of the training rows."""
        return [part for part, origin in self.parts.items() if origin != _FROM_FILES]


class Introduction(NamedTuple):
    job: PartyJob
    """This party's job, with `label_party` set."""
    label_hello: Hello
    """What the party with the label said."""


class _Batches(BaseModel):
    """The groups and micro-batches that a party would use by itself."""

    group_rows: int = Field(ge=1)
    micro_batches: int = Field(ge=1, le=2**16)
    insists: bool
    """Whether the party's job sets the number of micro-batches."""


_HELLO = TypeAdapter(Hello)
_BATCHES = TypeAdapter(_Batches)
_VOTE = TypeAdapter(bool)


def introduce(channel: Channel, job: PartyJob, purpose: Mapping[str, str], *, scoring: bool = False) -> Introduction:
    """Exchange hellos, and check that the parties' jobs fit together. All parties must have the same `purpose`."""
    hellos = channel.share(LAUNCH_GREETING, _hello_of(job, purpose, scoring=scoring), _HELLO)
    _check_terms(hellos)
    label_party = _find_label_party(hellos)
    if len(hellos) > 2 and channel.hub != label_party:
        raise JobError(f"With more than two parties, the one with the label listens. Give {label_party} the address.")
    _check_parts(hellos, label_party)
    return Introduction(job.model_copy(update={"label_party": label_party}), hellos[label_party])


def _hello_of(job: PartyJob, purpose: Mapping[str, str], *, scoring: bool) -> Hello:
    values = job.as_dict()
    common_sections = {
        "train": {key: value for key, value in values["train"].items() if key not in _TRAIN_KEYS_NOT_IN_TERMS},
        "optimizer": values["optimizer"],
        "federation": values["federation"],
    }
    terms: dict[str, object] = {"the protocol": _PROTOCOL_VERSION}
    terms.update(purpose)
    terms.update(leaves(common_sections))
    terms["checkpoint.every_steps"] = job.checkpoint.every_steps
    if scoring:
        terms = {key: value for key, value in terms.items() if key not in _TERMS_OF_TRAINING}

    parts = {}
    if job.data.valid is not None:
        parts["valid"] = _describe_origin(job.data.valid)
    if job.data.test is not None:
        parts["test"] = _describe_origin(job.data.test)

    nonce = 1 + secrets.randbelow(_NONCE_LIMIT - 1)
    return Hello(has_label=bool(job.data.label), parts=parts, terms=terms, nonce=nonce)


def _describe_origin(part: object) -> str:
    """Say where the rows of `data.valid` or `data.test` come from, without naming any file or column."""
    if not isinstance(part, Split):
        return _FROM_FILES
    if part.after is not None:
        return "by time"
    method = part.by if part.by in ("random", "last") else "a column"
    return f"{part.fraction} by {method}"


def _check_terms(hellos: Mapping[str, Hello]) -> None:
    for hello in hellos.values():
        for key in hello.terms:
            _require_same(key, {party: other.terms.get(key) for party, other in hellos.items()})


def _find_label_party(hellos: Mapping[str, Hello]) -> str:
    with_label = [party for party, hello in hellos.items() if hello.has_label]
    if len(with_label) != 1:
        raise JobError(f"Exactly one party has data.label, but here {' and '.join(with_label) or 'none'} do.")
    return with_label[0]


def _check_parts(hellos: Mapping[str, Hello], label_party: str) -> None:
    """Refuse a `data.valid` or `data.test` that differs from the setting at the party with the label."""
    expected = hellos[label_party].parts
    for party, hello in hellos.items():
        for part, origin in hello.parts.items():
            if origin != expected.get(part):
                raise JobError(
                    f"parties.{party}.data.{part} does not fit that of {label_party}, which has the label and so picks "
                    f"the {part} rows. Leave it out, or set it alike on both sides."
                )


def compare_models(channel: Channel, outline: str) -> None:
    """Raise unless all parties' models have the same outline. Only its digest crosses."""
    digest = hashlib.sha256(outline.encode()).hexdigest()
    digests = channel.share(MODEL_TOPIC, digest, MODEL_FORM)
    if any(other != digests[channel.party] for other in digests.values()):
        raise models_differ()


def models_differ() -> JobError:
    return JobError(
        "The parties' plans differ: their jobs build different models. All need the same [model], and it may pick "
        "columns only through x.party, x.select and x[NAME]."
    )


def settle_batches(channel: Channel, job: PartyJob, wanted: BatchLayout) -> PartyJob:
    """Return the job with the groups and micro-batches that all parties use. `wanted` is what it would use alone."""
    own_wish = _Batches(
        group_rows=wanted.group_rows,
        micro_batches=wanted.micro_batches,
        insists=job.layout.micro_batches is not None,
    )
    wishes = channel.share("the batches", own_wish, _BATCHES)
    _require_same("train.group_rows", {party: wish.group_rows for party, wish in wishes.items()})
    micro_batches = _common_micro_batches(wishes, wanted.groups)

    train = job.train.model_copy(update={"group_rows": wanted.group_rows})
    layout = job.layout.model_copy(update={"micro_batches": micro_batches})
    return job.model_copy(update={"train": train, "layout": layout})


def _common_micro_batches(wishes: Mapping[str, _Batches], groups: int) -> int:
    """Return the count that a job sets, or else a multiple of every party's wish, if a step has groups enough."""
    insisted = {party: wish.micro_batches for party, wish in wishes.items() if wish.insists}
    _require_same("layout.micro_batches", insisted)
    if insisted:
        return next(iter(insisted.values()))
    counts = [wish.micro_batches for wish in wishes.values()]
    common_multiple = math.lcm(*counts)
    return common_multiple if common_multiple <= groups else max(counts)


def unanimous(channel: Channel, topic: str, vote: bool) -> bool:
    """Return whether every party votes yes."""
    return all(channel.share(topic, vote, _VOTE).values())


def _require_same(key: str, value_by_party: Mapping[str, object]) -> None:
    """Raise unless all parties have the same value for this job key."""
    values = list(value_by_party.values())
    if all(value == values[0] for value in values):
        return
    versions = " and ".join(f"{_quote(value)} at {party}" for party, value in value_by_party.items())
    raise JobError(
        f"The parties' plans differ: {key[:_MOST_QUOTED_CHARACTERS]} is {versions}. It must be the same for all."
    )


def _quote(value: object) -> str:
    if value is None:
        return "not set"
    return json.dumps(value)[:_MOST_QUOTED_CHARACTERS]
