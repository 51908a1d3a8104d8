"""Describes the values that pass between stages, and between parties."""

from mpips.graph.values import Value, show
from mpips.job.parties import PartyJob
from mpips.plan import stages
from mpips.plan.description.sizes import StepSizes, gradient_of
from mpips.plan.description.types import BoundaryDescription, CrossingDescription, TensorDescription
from mpips.plan.instructions import Kind
from mpips.plan.plan import Plan
from mpips.plan.roles import BORDER
from mpips.plan.stages import Link

_INPUT_NAMES = {"dense": "dense features"}
_LOOKUP_INPUT_NAMES = {"index": "ids", "ends": "list ends", "weights": "list weights"}
_MOST_COLUMNS_NAMED = 3
_NOISE_NOTES = {
    "none": "",
    "max_norm": ", with max-norm noise",
    "gaussian": ", with Gaussian noise",
    "private_labels": ", from flipped labels",
}


def boundaries(plan: Plan, sizes: StepSizes) -> list[BoundaryDescription]:
    """Describe what each stage sends to each other stage in a training step."""
    tensors_between: dict[tuple[int, int], list[TensorDescription]] = {}
    for stage in plan.train.stages:
        for link in stage.outbound:
            if link.target != BORDER:
                tensor = _tensor(plan, link, sizes)
                tensors_between.setdefault((link.source, link.target), []).append(tensor)

    described: list[BoundaryDescription] = []
    for source, target in sorted(tensors_between):
        tensors = tensors_between[source, target]
        total = sum(tensor["bytes"] for tensor in tensors)
        described.append({"from": source, "to": target, "bytes": total, "tensors": tensors})
    return described


def crossings(plan: Plan, job: PartyJob) -> list[CrossingDescription]:
    """Describe every tensor that a party sends to another or gets from one: the cuts, and then their gradients."""
    links = stages.crossings(plan.train.stages)
    if job.federation.defense == "private_sums":
        links = [link for link in links if link.needed_by == Kind.FORWARD]
    links.sort(key=lambda link: (link.needed_by != Kind.FORWARD, link.cut))
    return [_crossing(plan, job, link) for link in links]


def _crossing(plan: Plan, job: PartyJob, link: Link) -> CrossingDescription:
    assert link.cut is not None
    partner = plan.partners[link.cut]
    is_outbound = link.target == BORDER
    if link.needed_by == Kind.FORWARD:
        name = f"cut {link.cut}"
    else:
        name = f"gradient of cut {link.cut}{_NOISE_NOTES[job.federation.defense]}"
    return {
        "from": job.party if is_outbound else partner,
        "to": partner if is_outbound else job.party,
        "name": name,
        "shape": show(link.sent.shape),
        "bytes": link.sent.size(plan.batches.batch_size) * link.sent.item_bytes(plan.types.computed),
    }


def _tensor(plan: Plan, link: Link, sizes: StepSizes) -> TensorDescription:
    forward_value = gradient_of(plan.train.graph, link)
    if forward_value is None:
        name = _name(plan, link.sent)
        shape = link.sent.shape
    else:
        name = f"gradient of {_name(plan, forward_value)}"
        shape = forward_value.shape
    return {"name": name, "shape": show(shape), "bytes": sizes.bytes_on(link), "is_bound": link.sent.is_ragged}


def _name(plan: Plan, value: Value) -> str:
    """Return words by which a user would know a value of the lowered graph."""
    graph = plan.train.graph
    op = graph.producer(value)
    if op.kind == "narrow":
        return _name(plan, op.inputs[0])
    if op.kind == "compact" and value == op.outputs[0]:
        return "distinct table rows"
    if op.kind == "compact":
        return f"ids of {_looked_up(plan, value)}"
    if op.kind in ("gather", "pool"):
        _, index, *_ = op.inputs
        return f"embeddings of {_looked_up(plan, index)}"
    if op.kind == "gather_sum":
        _, index = op.inputs
        terms = "squared embeddings" if op.attrs["squared"] else "embeddings"
        return f"sum of {terms} of {_looked_up(plan, index)}"
    if op.kind == "input" and "lookup" in op.attrs:
        return f"{_LOOKUP_INPUT_NAMES[op.attrs['name']]} of {_looked_up(plan, value)}"
    if op.kind == "input":
        name: str = op.attrs["name"]
        return _INPUT_NAMES.get(name, name)

    for operand in op.inputs:
        source = graph.producer(operand)
        if source.kind == "parameter":
            parameter = source.attrs["name"]
            layer = parameter.rpartition("/")[0]
            return f"output of {layer or parameter}"

    if op.place.blocks:
        return f"{op.kind} in {op.place.blocks[-1]}"
    return op.kind


def _looked_up(plan: Plan, value: Value) -> str:
    """Name the columns and the embedding of a lookup, given one of its inputs in any stage."""
    op = plan.train.graph.producer(value)
    if op.kind == "transfer":
        return _looked_up(plan, op.inputs[0])
    if op.kind == "compact":
        _, *indexes = op.inputs
        _, _, *new_indexes = op.outputs
        return _looked_up(plan, indexes[new_indexes.index(value)])

    lookup = plan.model.of_kind("lookup")[op.attrs["lookup"]]
    columns = lookup.attrs["columns"]
    named = ", ".join(columns)
    if len(columns) > _MOST_COLUMNS_NAMED:
        named = f"{columns[0]} and {len(columns) - 1} more"
    embedding = lookup.attrs["tables"][0].rpartition("/")[0]
    return f"{named} ({embedding})"
