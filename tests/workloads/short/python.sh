#!/bin/bash
# A virtualenv and pip, then Python's processes, sockets and terminals.
set -eu
python3 -m venv v
v/bin/python - <<'END'
import zipfile
with zipfile.ZipFile("tiny-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny/__init__.py", "def main(): print('installed')")
    wheel.writestr("tiny/.vscode/settings.json", "{}")
    wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr("tiny-1.0.dist-info/entry_points.txt", "[console_scripts]\ntiny = tiny:main\n")
    wheel.writestr("tiny-1.0.dist-info/RECORD", "")
END
v/bin/pip install --quiet --no-index --disable-pip-version-check ./*.whl
v/bin/tiny
cat >work.py <<'END'
import concurrent.futures, multiprocessing, multiprocessing.shared_memory, os, pty, socket, tempfile

with concurrent.futures.ProcessPoolExecutor(2) as pool:
    print(list(pool.map(abs, [-1, -2])))
with multiprocessing.Manager() as manager:
    print(manager.dict(shared=1))
memory = multiprocessing.shared_memory.SharedMemory(create=True, size=1)
memory.close()
memory.unlink()
print(os.ttyname(pty.openpty()[1]).startswith("/dev/pts/"), "lo" in dict(socket.if_nameindex()).values())
for family, address in [(socket.AF_UNIX, "own.sock"), (socket.AF_UNIX, ""), (socket.AF_INET, ("127.0.0.1", 0))]:
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        client.connect(server.getsockname())
        client.send(b"heard")
        print(server.accept()[0].recv(9))
left, right = socket.socketpair(type=socket.SOCK_DGRAM)
left.send(b"one"), left.send(b"two")
print(right.recv(9))
with tempfile.TemporaryFile(dir=".") as unnamed:
    print(unnamed.write(b"x"))
END
v/bin/python work.py
rm -r v
