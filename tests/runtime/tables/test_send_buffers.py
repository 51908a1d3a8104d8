from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from mpips import nn
from mpips.comm.messages import Messages, Pending
from mpips.comm.watch import Watch
from mpips.errors import RankError
from mpips.job.settings import SparseOptimizer
from mpips.params.rates import Moment
from mpips.params.shard import Shard
from mpips.runtime import tags
from mpips.runtime.tables.client import TableClient
from mpips.runtime.tables.lookups import Lookups
from mpips.runtime.tables.router import HostRouter
from mpips.runtime.tables.send_buffers import SendBuffers
from mpips.runtime.tables.server import TableServer
from mpips.runtime.tables.wire import Wire
from mpips.schema import Batch
from tests.support import paper


def test_a_buffer_is_taken_again_only_once_its_messages_have_left():
    watch = Watch(None, Messages(None))
    watch.timeout = 0.01
    buffers = SendBuffers(watch, "float32", depth=3, awaited="its peer")

    def send(*, leaves):
        message = Pending(0, buffers.take(8), done=leaves)
        buffers.note_sent(message)
        return message

    first = send(leaves=True)
    second = send(leaves=False)
    third = send(leaves=False)
    assert np.shares_memory(second.buffer, first.buffer)
    assert not np.shares_memory(third.buffer, second.buffer)

    fourth = send(leaves=False)
    second.done = True
    fifth = send(leaves=False)
    assert not np.shares_memory(fourth.buffer, third.buffer)
    assert np.shares_memory(fifth.buffer, second.buffer)

    third.done = True
    sixth = send(leaves=True)
    assert np.shares_memory(sixth.buffer, third.buffer)
    with pytest.raises(RankError, match="its peer"):
        buffers.drain()


class SlowToFinish(Messages):
    """Delivers each message at once, but goes on saying that those with one tag have not left."""

    def __init__(self, slow_tag):
        super().__init__(None)
        self.slow_tag = slow_tag
        self.buffers_in_use = []

    def send(self, peer, tag, buffer):
        pending = super().send(peer, tag, buffer)
        if tag != self.slow_tag:
            return pending
        self.buffers_in_use.append(buffer)
        return Pending(peer, buffer)


@pytest.mark.parametrize("slow_tag", [tags.ROWS, tags.GRADIENTS])
def test_neither_side_of_a_table_overwrites_a_message_that_has_not_left(slow_tag):
    messages = SlowToFinish(slow_tag)
    world = Mock(rank=0, messages=messages, watch=Watch(None, messages))
    plan = paper.plan_of(lambda x: nn.linear(nn.flatten(nn.embedding(x.sparse, 2, "table")), 1))
    tables = plan.tables
    wire = Wire([table.width for table in tables], "float32", has_counts=False)
    lookups = Lookups(plan.model, paper.SCHEMA, tables)
    client = TableClient(world, [0], lookups, HostRouter(1, len(tables)), wire, depth=2, training=True)
    server = TableServer(world, [0], Shard(tables, SparseOptimizer(), "float32", 0), wire, depth=2, training=True)
    ids = np.ones((3, len(paper.SCHEMA.singles)), np.uint64)
    empty_lists = np.zeros(len(ids) * len(paper.SCHEMA.lists) + 1, np.int64)
    batch = Batch(None, ids, empty_lists, np.empty(0, np.uint64), np.empty(0), None, None)

    for number in (1, 2):
        step = SimpleNamespace(number=number, rows=len(ids), last=True, moment=Moment(number, number, number))
        client.request(step, batch)
        server.resolve(step)
        server.serve(step)
        client.await_rows(step)
        client.push(step)
        server.apply(step)

    first, second = messages.buffers_in_use
    assert first.size > 0
    assert not np.shares_memory(first, second)
