"""Each end of a relayed connection sees what the other did."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ocxlib.sandbox.relay import Relay


@pytest.fixture
def ends():
    with ExitStack() as held, socket.create_server(("127.0.0.1", 0)) as listener:
        pool, over = held.enter_context(ThreadPoolExecutor()), threading.Event()
        program, inside, host, outside = (
            held.enter_context(each)
            for _ in range(2)
            for each in (socket.create_connection(listener.getsockname(), 60), listener.accept()[0])
        )

        def join():
            with inside, outside:
                Relay(over).join(inside, outside)

        yield SimpleNamespace(program=program, host=host, over=over, pool=pool, joined=(joined := pool.submit(join)))
        over.set()
        program.close()
        joined.result(60)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def test_an_answer_arrives_after_the_program_has_closed_its_half(ends):
    ends.program.sendall(b"question")
    ends.program.shutdown(socket.SHUT_WR)
    assert read_all(ends.host) == b"question"
    ends.host.sendall(b"answer")
    ends.host.close()
    assert read_all(ends.program) == b"answer"


def test_a_broken_transfer_does_not_look_whole(ends):
    ends.host.sendall(b"half")
    assert ends.program.recv(9) == b"half"
    ends.host.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    ends.host.close()
    with pytest.raises(ConnectionResetError):
        ends.program.recv(9)


def test_what_a_program_sent_before_its_container_ended_is_delivered(ends):
    received = ends.pool.submit(read_all, ends.host)
    ends.program.sendall(sent := bytes(range(256)) * 100_000)
    ends.program.close()
    ends.over.set()
    assert received.result(60) == sent
    ends.joined.result(60)  # though the host has not closed its half
