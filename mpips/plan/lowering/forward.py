"""Lowers a model's own ops: the forward half of training, and all of scoring."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mpips.graph.autodiff import reached_by_gradients
from mpips.graph.graph import LABEL_INPUT, Graph, Op, Place
from mpips.graph.shapes import BATCH_NORM_EPSILON, BATCH_NORM_MOMENTUM, DATA_INPUTS
from mpips.graph.values import RAGGED, ROWS, Value
from mpips.plan import fusion
from mpips.plan.lowering.builder import Builder
from mpips.plan.lowering.narrowing import with_narrow_links


@dataclass(frozen=True)
class Sum:
    """One parameter's share of what replicas add up each step."""

    parameter: str
    part: str
    """The parameter's "gradient", or a running statistic's "total" or "count"."""


@dataclass(frozen=True)
class Lowered:
    """A graph whose ops all have a stage, and read only values of that stage."""

    graph: Graph
    sums: dict[Value, Sum] = field(default_factory=dict)
    """The values that their op writes straight into the flat buffer of sums."""

    def narrowed(self) -> "Lowered":
        """Return the same computation, with activations and their gradients passing between stages as bfloat16."""
        graph, counterparts = with_narrow_links(self.graph)
        sums = {counterparts[value]: sum_ for value, sum_ in self.sums.items()}
        return Lowered(graph, sums)


Terms = dict[tuple[int, Sum], list[Value]]
"""The values that a stage adds up for a sum, by the stage and the sum."""


class _LookupOperands(NamedTuple):
    """The inputs of a lookup's gather or pool."""

    rows: Value
    row_offsets: Value
    pooling: tuple[Value, ...] = ()
    """For a pool: where each list ends, and the weight of each id."""


def lower_for_scoring(
    model: Graph, stage_of: Mapping[Op, int], *, gpu_stages: Collection[int] = (), narrows_links: bool = False
) -> Lowered:
    """Return the forward half alone, with its logits and vectors sent back to the trainers."""
    forward = ForwardHalf(model, stage_of, group_rows=None, gpu_stages=gpu_stages)
    builder = forward.builder
    graph = builder.graph

    def at_trainers(model_value: Value) -> Value:
        value = graph.base(forward.result(model_value))
        if graph.producer(value).kind == "transfer":  # Only a dropout would have run in that stage.
            (value,) = graph.producer(value).inputs
        return builder.bring(value, 0, backward=True)

    graph.logits = {label: at_trainers(logit) for label, logit in model.logits.items()}
    graph.vectors = {name: at_trainers(vector) for name, vector in model.vectors.items()}
    graph.prune([*graph.predictions, *builder.sent_to_parties])
    lowered = Lowered(graph)
    return lowered.narrowed() if narrows_links else lowered


class ForwardHalf:
    """Lowers a model's ops into a new graph, and then knows the counterpart of each of the model's values.

    `group_rows` is the size of a group in training, and None in scoring.
    """

    def __init__(
        self, model: Graph, stage_of: Mapping[Op, int], *, group_rows: int | None, gpu_stages: Collection[int]
    ) -> None:
        self._model = model
        self._stage_of = stage_of
        self._group_rows = group_rows
        self._gpu_stages = gpu_stages
        self._training = group_rows is not None
        self.builder = Builder()
        self.statistic_terms: Terms = {}
        """What batch norm adds to its running statistics."""
        self._computed: dict[Value, Value] = {}
        """The counterparts of the outputs of the ops that have a stage."""
        self._repeated: dict[tuple[Value, int], Value] = {}
        """The counterparts of the other values, by the value and the stage that repeats its op."""

        self._lookup_operands = self._add_lookup_operands()
        self._lower_ops()
        self.exports = {cut: self.result(value) for cut, value in model.exports.items()}
        """What is sent to the party with the label, by cut."""
        for cut, value in self.exports.items():
            self.builder.send_to_party(value, cut, backward=False)

    def stage_of_value(self, value: Value) -> int:
        """Return the stage that computes one of the model's values."""
        return self._stage_of[self._model.origin(value)]

    def result(self, value: Value) -> Value:
        """Return the counterpart of one of the model's values, in the stage that computes it."""
        return self.counterpart(value, self.stage_of_value(value))

    def counterpart(self, value: Value, stage: int) -> Value:
        """Return one of the model's values as `stage` has it. An op that has no stage is repeated there."""
        if value in self._computed:
            return self.builder.bring(self._computed[value], stage)
        op = self._model.producer(value)
        if op.kind == "dropout":
            # Outside training a dropout is its input, which then need not pass through the dropout's stage.
            return self.counterpart(op.inputs[0], stage)
        if (value, stage) not in self._repeated:
            inputs = self._counterparts(op.inputs, stage)
            self._repeated[value, stage] = self.builder.add(stage, op.kind, *inputs, **op.attrs)
        return self._repeated[value, stage]

    def _counterparts(self, values: Sequence[Value], stage: int) -> list[Value]:
        return [self.counterpart(value, stage) for value in values]

    def _add_lookup_operands(self) -> dict[Op, _LookupOperands]:
        """Add the inputs of each lookup. A later stage is sent only the distinct table rows that it uses."""
        rows = self.builder.table_rows()
        lookups = self._model.of_kind("lookup")
        operands = {lookup: self._add_lookup_inputs(lookup, number, rows) for number, lookup in enumerate(lookups)}

        # The lookups of a stage share their distinct rows. Those without a gradient keep theirs apart.
        trained = set(reached_by_gradients(self._model))
        groups: dict[tuple[int, bool], list[Op]] = {}
        for lookup in lookups:
            stage = self._stage_of[lookup]
            if stage != 0:
                groups.setdefault((stage, lookup in trained), []).append(lookup)

        for group in groups.values():
            widths = tuple(lookup.attrs["width"] for lookup in group)
            indexes = [operands[lookup].row_offsets for lookup in group]
            distinct_rows, _, *new_indexes = self.builder.add_multi(0, "compact", rows, *indexes, widths=widths)
            for lookup, index in zip(group, new_indexes, strict=True):
                operands[lookup] = _LookupOperands(distinct_rows, index, operands[lookup].pooling)
        return operands

    def _add_lookup_inputs(self, lookup: Op, number: int, rows: Value) -> _LookupOperands:
        fields_shape = lookup.outputs[0].shape[:2]
        if "pools" not in lookup.attrs:
            index = self.builder.input("index", fields_shape, "int32", lookup=number)
            return _LookupOperands(rows, index)
        index = self.builder.input("index", RAGGED, "int32", lookup=number)
        ends = self.builder.input("ends", fields_shape, "int32", lookup=number)
        weights = self.builder.input("weights", RAGGED, lookup=number)
        return _LookupOperands(rows, index, (ends, weights))

    def _lower_ops(self) -> None:
        """Lower each op that has a stage. An op that a later one has taken over is pruned in the end."""
        model = self._model
        bias_of = fusion.biases_before_activations(model, self._stage_of, self._gpu_stages)
        fused_biases = set(bias_of.values())
        products = fusion.field_dots(model)
        layers = fusion.layers(model, self._stage_of, bias_of)
        field_sums = fusion.field_sums(model, self._stage_of)
        pair_dots = fusion.pair_dots(model, self._stage_of)
        for op in self._model.ops:
            if op not in self._stage_of or op in fused_biases:
                continue
            if op.kind == "dropout" and not self._training:
                continue
            stage = self._stage_of[op]
            self.builder.graph.place = Place(op.place.blocks)
            on_cpu = stage not in self._gpu_stages
            layer = layers.get(op)
            dot = layer.dot if layer else op
            if on_cpu and stage == 0 and dot in products:
                output = self._lower_per_id_product(dot, products[dot], layer)
            elif on_cpu and layer:
                inputs = self._counterparts([*dot.inputs, layer.bias], stage)
                output = self.builder.add(stage, "linear", *inputs, relu=layer.relu)
            elif on_cpu and op in field_sums:
                output = self._lower_field_sum(op, field_sums[op])
            elif on_cpu and op in pair_dots:
                output = self._lower_pair_dots(pair_dots[op], stage)
            elif op in bias_of:
                output = self._lower_activated_bias(bias_of[op], op.kind, stage)
            else:
                output = self._lower_op(op, stage)
            self._computed[op.outputs[0]] = output

    def _lower_op(self, op: Op, stage: int) -> Value:
        """Lower an op that is not fused with another, and return the counterpart of its output."""
        shape = op.outputs[0].shape
        if op.kind == "input" and op.attrs["name"] == LABEL_INPUT:
            return self.builder.input(LABEL_INPUT, shape, task=op.attrs["task"])
        if op.kind == "input":
            return self.builder.receive_from_party(shape, op.attrs["cut"], stage, backward=False)
        if op.kind in DATA_INPUTS:
            return self.builder.input(op.kind, shape, **op.attrs)
        if op.kind == "lookup":
            return self._lower_lookup(op, stage)
        if op.kind == "batch_norm":
            return self._lower_batch_norm(op, stage)
        inputs = self._counterparts(op.inputs, stage)
        if op.kind == "in_batch_softmax":
            return self._lower_in_batch_softmax(op, inputs, stage)
        if op.kind == "dropout":
            inputs.append(self.builder.position(stage))
        return self.builder.add(stage, op.kind, *inputs, **op.attrs)

    def _lower_activated_bias(self, bias: Op, activation: str, stage: int) -> Value:
        inputs = self._counterparts(bias.inputs, stage)
        if activation == "relu":
            return self.builder.add(stage, "bias", *inputs, relu=True)
        return self.builder.add(stage, f"bias_{activation}", *inputs)

    def _lower_lookup(self, lookup: Op, stage: int) -> Value:
        rows, row_offsets, pooling = self._lookup_operands[lookup]
        inputs = [self.builder.bring(value, stage) for value in (rows, row_offsets, *pooling)]
        kind = "pool" if pooling else "gather"
        return self.builder.add(stage, kind, *inputs, width=lookup.attrs["width"])

    def _lower_batch_norm(self, op: Op, stage: int) -> Value:
        """In training, normalize by each group's own statistics, and note what the groups add to the running ones."""
        x, scale, shift, mean, variance = self._counterparts(op.inputs, stage)
        # Stretching x has the effect of shrinking epsilon.
        stretch = math.sqrt(BATCH_NORM_EPSILON / op.attrs.get("epsilon", BATCH_NORM_EPSILON))
        x = self._add_scaled(stage, x, stretch)
        if not self._training:
            mean = self._add_scaled(stage, mean, stretch)
            variance = self._add_scaled(stage, variance, stretch**2)
            return self.builder.add(stage, "batch_norm", x, scale, shift, mean, variance)

        outputs = self.builder.add_multi(stage, "group_norm", x, scale, shift, group_rows=self._group_rows)
        normalized, mean_total, variance_total, count = outputs
        totals = [
            self._add_scaled(stage, mean_total, 1 / stretch),
            self._add_scaled(stage, variance_total, stretch**-2),
        ]
        for name, running, total in zip(statistic_names(self._model, op), (mean, variance), totals, strict=True):
            if "momentum" in op.attrs:
                # Stretching the way from the running statistic to the step's has the effect of more momentum.
                origin = self.builder.add(stage, "mul", running, count)
                way = self.builder.add(stage, "sub", total, origin)
                way = self._add_scaled(stage, way, op.attrs["momentum"] / BATCH_NORM_MOMENTUM)
                total = self.builder.add(stage, "add", origin, way)
            self.statistic_terms.setdefault((stage, Sum(name, "total")), []).append(total)
            self.statistic_terms.setdefault((stage, Sum(name, "count")), []).append(count)
        return normalized

    def _add_scaled(self, stage: int, x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        constant = self.builder.add(stage, "constant", shape=(), values=(factor,))
        return self.builder.add(stage, "mul", x, constant)

    def _lower_in_batch_softmax(self, op: Op, inputs: Sequence[Value], stage: int) -> Value:
        losses, _ = self.builder.add_multi(stage, "group_softmax", *inputs, **op.attrs, group_rows=self._group_rows)
        return losses

    def _lower_per_id_product(self, dot: Op, product: fusion.FieldDot, layer: fusion.Layer | None) -> Value:
        """Multiply each distinct table row once, and the rest of the layer's input as usual."""
        weights = self.counterpart(dot.inputs[1], 0)
        rest = [self._side_by_side(side, 0) for side in (product.before, product.after) if side]
        rest = [side for side in rest if side.size(1) > 0]
        if layer:
            rest.append(self.counterpart(layer.bias, 0))

        rows, row_offsets, _ = self._lookup_operands[product.lookup]
        by_field = self.builder.add_multi(0, "by_field", rows, row_offsets, width=product.lookup.attrs["width"])
        distinct_rows, _, inverse, field_starts = by_field
        before = sum(value.size(1) for value in product.before)
        after = sum(value.size(1) for value in product.after)
        inputs = (distinct_rows, inverse, field_starts, weights, *rest)
        return self.builder.add(0, "field_dot", *inputs, before=before, after=after, relu=bool(layer and layer.relu))

    def _lower_field_sum(self, op: Op, field_sum: fusion.FieldSum) -> Value:
        rows, row_offsets, _ = self._lookup_operands[field_sum.lookup]
        width = field_sum.lookup.attrs["width"]
        total = self.builder.add(0, "gather_sum", rows, row_offsets, width=width, squared=field_sum.squared)
        if total.shape == op.outputs[0].shape:
            return total
        return self.builder.add(0, "sum", total, **op.attrs)

    def _lower_pair_dots(self, pairs: fusion.PairDots, stage: int) -> Value:
        triangle = self.builder.add(stage, "pair_dots", self.counterpart(pairs.vectors, stage))
        parts = [*self._counterparts(pairs.before, stage), triangle, *self._counterparts(pairs.after, stage)]
        return self._add_concat(parts, stage)

    def _side_by_side(self, values: Sequence[Value], stage: int) -> Value:
        """Return the counterparts of these values as one matrix."""
        parts = []
        for value in self._counterparts(values, stage):
            parts.append(self.builder.add(stage, "reshape", value, shape=(ROWS, value.size(1))))
        return self._add_concat(parts, stage)

    def _add_concat(self, parts: Sequence[Value], stage: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        return self.builder.add(stage, "concat", *parts, axis=1)


def statistic_names(model: Graph, batch_norm: Op) -> list[str]:
    """Return the names of the parameters that hold a batch norm's running mean and running variance."""
    _, _, _, mean, variance = batch_norm.inputs
    return [model.producer(value).attrs["name"] for value in (mean, variance)]
