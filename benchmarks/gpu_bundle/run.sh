#!/bin/sh
# Install lossbisect from this folder into a temporary one, and run the GPU checks.
set -eu
if [ $# -lt 1 ] || [ $# -gt 2 ]; then
    echo "Usage: sh run.sh OUT_DIR [PYTHON]" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
python=${2:-python3}
started=$(date +%s)
"$python" - <<'END'
import importlib.util, platform, sys

needed = ("torch", "numpy", "transformers", "accelerate")
lacking = [name for name in needed if not importlib.util.find_spec(name)]
if sys.version_info[:2] != (3, 12) or platform.machine() != "x86_64" or lacking:
    sys.exit(f"Give a Python 3.12 for x86-64 that has {', '.join(needed)}, as the second argument.")
END
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
"$python" -c 'import sys, tarfile; tarfile.open(sys.argv[1], "r|xz").extractall(sys.argv[2], filter="data")' \
    "$here/packages.tar.xz" "$work"
"$work/site/bin/uv" --quiet --no-config --no-cache pip install --offline --no-deps \
    --python "$("$python" -c 'import sys; print(sys.executable)')" --target "$work/site" "$here"/lossbisect-*.whl
PYTHONPATH="$work/site" "$python" -B "$here/main.py" "$1" "$work" "$started"
