#!/bin/bash
# Click's own test suite, from its source distribution, with pip and pytest.
set -eu
python3 -m venv v
v/bin/pip download --quiet --no-deps --no-binary click click==8.1.7 >&2
tar xf click-8.1.7.tar.gz
v/bin/pip install --quiet --editable ./click-8.1.7 pytest==8.3.4 >&2
cd click-8.1.7
../v/bin/pytest --quiet -rA | grep -E '^(PASSED|FAILED|ERROR|XFAIL) '
