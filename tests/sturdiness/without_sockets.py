"""Run Python code in a process that the kernel kills if any part of it opens a network socket.

The filter is seccomp's, so it also sees the native code of DuckDB and polars, and every thread.
"""

import ctypes
import platform
import resource
import socket
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}
IS_POSSIBLE = sys.platform == "linux" and platform.machine() in SOCKET_CALL

# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL, FIRST_ARGUMENT = 0, 16
KILL, ALLOW = 0x80000000, 0x7FFF0000
SET_NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2


def forbid_sockets():
    steps = [
        (LOAD, 0, 0, CALL),
        (JUMP_IF_EQUAL, 0, 3, SOCKET_CALL[platform.machine()]),
        (LOAD, 0, 0, FIRST_ARGUMENT),
        (JUMP_IF_EQUAL, 1, 0, socket.AF_UNIX),  # how libc looks up a user's name
        (RETURN, 0, 0, KILL),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(SET_NO_NEW_PRIVILEGES, *map(word, (1, 0, 0, 0))) == 0
    assert prctl(SET_SECCOMP, word(FILTER), program, word(0), word(0)) == 0
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


if __name__ == "__main__":
    forbid_sockets()
    exec(sys.argv[1])
