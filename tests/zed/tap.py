"""Passes lines on, and appends each to a log with its sender. Usage: tap.py LOG SENDER"""

import sys

if __name__ == "__main__":
    with open(sys.argv[1], "ab", buffering=0) as log:
        for line in sys.stdin.buffer:
            log.write(sys.argv[2].encode() + b" " + line)
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
