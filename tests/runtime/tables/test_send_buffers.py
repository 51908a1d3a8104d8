import numpy as np
import pytest

from mpips.comm.messages import Messages, Pending
from mpips.comm.watch import Watch
from mpips.errors import RankError
from mpips.runtime.tables.send_buffers import SendBuffers


def test_a_buffer_is_taken_again_only_once_its_messages_have_left():
    watch = Watch(None, Messages(None))
    watch.timeout = 0.01
    buffers = SendBuffers(watch, "float32", depth=2, awaited="its peer")

    def send(*, leaves):
        message = Pending(0, buffers.take(8), done=leaves)
        buffers.note_sent(message)
        return message

    first = send(leaves=True)
    second = send(leaves=False)
    third = send(leaves=False)
    assert np.shares_memory(second.buffer, first.buffer)
    assert not np.shares_memory(third.buffer, second.buffer)

    second.done = True
    fourth = send(leaves=True)
    assert np.shares_memory(fourth.buffer, second.buffer)
    with pytest.raises(RankError, match="its peer"):
        buffers.drain()
