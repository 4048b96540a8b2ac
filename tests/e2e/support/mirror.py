"""An MCP server that parses nothing: its answer is the request, with one member renamed.

A method's name says how to behave. `x/hold` waits for the next `x/release`.
"""

import os
import sys
import time

held = []


def answer(line):
    return line.replace(b'"method"', b'"result"', 1)


for line in sys.stdin.buffer:
    if b'"notifications/cancelled"' in line:
        print("cancelled", line.decode(), file=sys.stderr, flush=True)
    elif b'"x/hold"' in line:
        held.append(line)
        print("holding", len(held), file=sys.stderr, flush=True)
    elif b'"x/crash"' in line:
        sys.exit(1)
    elif b'"x/endless"' in line:
        while True:
            os.write(1, b"x" * 65536)
    elif b'"x/dribble"' in line:
        for byte in answer(line):
            os.write(1, bytes([byte]))
            time.sleep(0.001)
    elif b'"id"' in line:
        if b'"x/flood"' in line:
            sys.stderr.write("noise\n" * 500_000)
        if b'"x/chatter"' in line:
            said = b'{"jsonrpc":"2.0","method":"x/updated","params":"%s"}\n'
            sys.stdout.buffer.write(said % (b"x" * 100_000) * 500)
        released = held[::-1] if b'"x/release"' in line else []
        held = [other for other in held if other not in released]
        sys.stdout.buffer.writelines(map(answer, [*released, line]))
        sys.stdout.flush()
