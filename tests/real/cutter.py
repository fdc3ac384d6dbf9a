"""A ProxyCommand that drops its connection after so many bytes. Usage: cutter.py PORT FILE

It takes that number from FILE, which it removes, and with no such file lets all pass. FILE.passed gets the count.
"""

import os
import select
import socket
import sys
from contextlib import suppress
from pathlib import Path


def relay(server: int, most: int, count: int) -> None:
    passed = 0
    with suppress(OSError):
        while passed < most:
            [source, *_], _, _ = select.select([0, server], [], [])
            data = os.read(source, min(4096, most - passed))
            if not data:
                break
            os.write(server if source == 0 else 1, data)
            passed += len(data)
            os.pwrite(count, b"%d" % passed, 0)  # at once, since ssh ends it by a signal


if __name__ == "__main__":
    order = Path(sys.argv[2])
    limit = int(order.read_text()) if order.exists() else sys.maxsize
    order.unlink(missing_ok=True)
    count = os.open(f"{order}.passed", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
        relay(connection.fileno(), limit, count)
