#!/bin/bash
# CPython's own tests of files, processes, sockets and terminals. It needs a Python that has them.
set -eu
# The tests work in the project, where every change goes through the sandbox's broker.
python3 -m test --verbose --timeout 600 --tempdir "$PWD" \
  test_os test_posix test_shutil test_pathlib test_tempfile test_fcntl test_glob test_mmap \
  test_subprocess test_resource test_pty test_ioctl test_socket test_socketserver test_selectors \
  test_asyncio.test_subprocess test_asyncio.test_unix_events test_multiprocessing_fork 2>&1 |
  sed -nE 's/^(test\w+ \([^ ]+\)) \.\.\. (ok|FAIL|ERROR|skipped).*/\1 \2/p; s/^((FAIL|ERROR): \w+ \([^ ]+\)).*/\1/p'
