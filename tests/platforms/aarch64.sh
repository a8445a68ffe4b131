#!/usr/bin/env bash
# Runs tests on AArch64 Linux, under qemu.
source "$(dirname "$0")/common.sh"

python=$home/python/bin/emulated
platforms=(--platform=manylinux{_2_28,_2_27,2014}_aarch64)
# pip install --target would drop the wheel's lib folder.
fetch_mpich() {
    rm -rf "$home/mpich"
    "${PYTHON:-python3}" -m pip download --quiet --dest "$home/mpich" --only-binary=:all: \
        "${platforms[@]}" mpich
    "${PYTHON:-python3}" -m zipfile --extract "$home"/mpich/*.whl "$home/mpich"
    mv "$home"/mpich/*.data/data/lib "$home/mpich"
}

if [ ! -e "$python" ]; then
    unpack_packages qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross
    fetch_python linux-aarch64
    fetch_mpich
    # With -0, this script is sys.executable, so that child processes are emulated too.
    cat >"$python" <<'END'
#!/bin/sh
bin=$(dirname "$0")
usr=$bin/../../root/usr
exec "$usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$usr/aarch64-linux-gnu" \
    -0 "$0" "$bin/python3.12" "$@"
END
    chmod +x "$python"
fi
install_wheels "${platforms[@]}"

MPI4PY_LIBMPI=$home/mpich/lib PYTHONPATH=$home/symgrad:$home/site \
    "$python" -m pytest -q -p no:cacheprovider "$@"
