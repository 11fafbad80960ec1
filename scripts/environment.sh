# Sourced by the other scripts. Makes .venv with the extra named in $extra, and puts it on PATH.

root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}

if [ ! -x "$venv/bin/python" ]; then
    for python in ${PYTHON:-python3 python3.15 python3.14 python3.13 python3.12 python3.11} ""; do
        [ -n "$python" ] || { echo "pi-subagents-tui needs Python 3.11 or later." >&2; exit 1; }
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    echo "Making a virtual environment in $venv" >&2
    "$python" -m venv --clear "$venv" || { rm -f "$venv/bin/python"; exit 1; }
fi

if ! cmp -s "$root/pyproject.toml" "$venv/installed-$extra"; then
    echo "Installing Python packages; this takes a minute" >&2
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -e ".[$extra]") >&2
    cp "$root/pyproject.toml" "$venv/installed-$extra"
fi

PATH=$venv/bin:$PATH
