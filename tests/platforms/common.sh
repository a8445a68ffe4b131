# What aarch64.sh and windows.sh share. Each takes a folder for its tools, and pytest's arguments.
set -euo pipefail

mkdir -p "$1"
home=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/../.."

for tool in apt-get micromamba; do
    command -v $tool >/dev/null || { echo "check-platforms needs $tool" >&2 && exit 1; }
done

if [ $# = 0 ]; then
    set -- -m "not exhaustive" \
        "tests/test_docs.py::test_examples_run_and_print_what_they_claim[README.md]" \
        tests/operators/test_table.py::test_compiled_primitives \
        tests/runtime
fi

# Unpacks Debian packages under $home/root, with the dependencies that this system lacks.
unpack_packages() {
    local missing
    missing=$(apt-get --simulate --no-install-recommends install "$@" | awk '/^Inst/ {print $2}')
    rm -rf "$home/packages" "$home/root"
    mkdir "$home/packages"
    (cd "$home/packages" && apt-get download -qq $(printf '%s\n' "$@" $missing | sort -u))
    for package in "$home"/packages/*.deb; do dpkg-deb --extract "$package" "$home/root"; done
    rm -r "$home/packages"
}

# Puts CPython for a conda platform in $home/python, with any further packages.
fetch_python() {
    rm -rf "$home/python"
    micromamba create --yes --quiet --root-prefix "$home/mamba" --prefix "$home/python" \
        --platform "$1" --override-channels --channel conda-forge python=3.12 "${@:2}"
}

# Installs this tree in $home/symgrad, and in $home/site what it needs, if that has changed.
# The arguments are pip's --platform options, and any further packages.
install_wheels() {
    local pip=("${PYTHON:-python3}" -m pip install --quiet --no-compile)
    if ! cmp --silent setup.cfg "$home/site/setup.cfg"; then
        rm -rf build "$home/site"
        "${pip[@]}" --target "$home/site" --only-binary=:all: --python-version 3.12 "$@" \
            . pytest scipy mpi4py
        rm -r "$home"/site/symgrad*
        cp setup.cfg "$home/site"
    fi
    rm -rf build "$home/symgrad"
    "${pip[@]}" --target "$home/symgrad" --no-deps .
}
