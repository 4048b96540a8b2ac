#!/bin/bash
# A new uv project that runs the tests of a package which is all about files and processes.
set -eu
python3 -m venv tools
tools/bin/pip install --quiet uv >&2
tools/bin/pip download --quiet --no-deps --no-binary filelock filelock==3.16.1 >&2
PATH=$PWD/tools/bin:$PATH
uv init --quiet project
cd project
uv add --quiet filelock==3.16.1 pytest==8.3.4 pytest-asyncio==0.24.0 pytest-mock==3.14.0 pytest-timeout==2.3.1 virtualenv
tar xf ../filelock-3.16.1.tar.gz --strip-components 1 filelock-3.16.1/tests
uv run pytest --quiet -rA tests | grep -E '^(PASSED|FAILED|ERROR|XFAIL) '
