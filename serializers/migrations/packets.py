"""Packets that were still on the by-device topic when their deployment was upgraded."""

from ..frames import Format

PACKET_1 = Format("a routed packet", b"CSpk", 1)


def packet_from_1(payload: bytes) -> bytes:
    """Version 2 adds two columns to a packet's head, which are empty here. A heartbeat's head is an object."""
    head, newline, data = payload.partition(b"\n")
    return b"".join([head[:-1], b",[],[]]", newline, data]) if head.endswith(b"]") else payload
