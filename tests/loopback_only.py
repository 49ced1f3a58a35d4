"""Inside new network and host-name namespaces: bring up loopback, then run a command."""

import fcntl
import os
import socket
import struct
import sys

SIOCSIFFLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))
    socket.sethostname("localhost")  # Gloo listens on whatever the host name resolves to
    os.execvp(sys.argv[1], sys.argv[1:])
