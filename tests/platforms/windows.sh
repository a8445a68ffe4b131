#!/usr/bin/env bash
# Runs tests on x86-64 Windows, under Wine.
source "$(dirname "$0")/common.sh"

usr=$home/root/usr
export WINELOADER=$usr/lib/wine/wine64 WINESERVER=$usr/lib/wine/wineserver64
export WINEPREFIX=$home/prefix WINEDEBUG=-all
export WINEPATH="Z:$home/python;Z:$home/python/Library/bin;Z:$usr/x86_64-w64-mingw32/lib"
# Microsoft's C runtime comes with Python. Wine's lacks crealf, which NumPy needs.
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=;ucrtbase=n,b"

wine() {
    # Python cannot start on a terminal or a file that Wine has not opened itself.
    LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu "$WINELOADER" "$@" </dev/null 2>&1 | cat
}

# Rust's standard library, and so safetensors, imports a function that Wine 8 has by another name.
forward_random_numbers() (
    cd "$home/python"
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >forward.def
    as -o empty.o /dev/null
    objcopy -O pe-x86-64 empty.o
    ld -m i386pep --shared -e 0 -o bcryptprimitives.dll empty.o forward.def
)

if [ ! -e "$home/ready" ]; then
    unpack_packages wine64 libwine libz-mingw-w64
    ln -sf wineserver64 "$usr/lib/wine/wineserver" # Debian's script looks only in /usr
    fetch_python win-64 msmpi
    forward_random_numbers
    rm "$home/python/DLLs/_wmi.pyd" # it crashes Wine 8, and Python does without it
    wine reg add 'HKCU\Software\Wine' /v Version /d win10 /f
    touch "$home/ready"
fi
install_wheels --platform=win_amd64 colorama

PYTHONPATH="Z:$home/symgrad;Z:$home/site" \
    wine "$home/python/python.exe" -m pytest -q -p no:cacheprovider "$@"
