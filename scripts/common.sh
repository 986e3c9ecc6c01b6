# What the scripts share. Source it; it sets `root` to the top of the source tree.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Progress goes to stderr, so that a benchmark's JSON can be piped.
say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Prints the comment that opens the running script.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "there is no sudo; run this as root, then try again: $*"
    fi
}

refresh_package_lists() {
    [[ ${package_lists_fresh-} ]] && return
    # One unreachable source should not stop an install that needs only the others.
    as_root apt-get update -qq >&2 || say "Going on with the package lists at hand."
    package_lists_fresh=yes
}

# Installs those of the named Debian packages that are missing.
install_packages() {
    if ! have dpkg-query; then
        say "Not Debian or Ubuntu: assuming that you have the equivalents of $*"
        return
    fi
    local package missing=()
    for package; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    refresh_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

install_build_packages() {
    install_packages gcc libc6-dev meson ninja-build pkg-config liburing-dev libsodium-dev \
        libibverbs-dev librdmacm-dev libprotobuf-c-dev protobuf-c-compiler zlib1g-dev \
        libjansson-dev "$@"
}

install_test_packages() {
    install_build_packages libcriterion-dev g++ strace iproute2 openmpi-bin python3 \
        ibverbs-providers qemu-system-x86 busybox-static cpio kmod xz-utils nftables \
        libjansson-dev libevent-dev libopenblas-serial-dev python3-numpy python3-pytest \
        python3-matplotlib abigail-tools python3-dev python3-venv
    ! find_nvcc >/dev/null || "$root/tests/nccl/get-headers"
}

has_gpu() {
    [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]
}

# Prints the nvcc that the build will use.
find_nvcc() {
    command -v nvcc || command -v /usr/local/cuda/bin/nvcc
}

# configure FOLDER [MESON_OPTION...]: sets a build folder up, unless it has these options already.
configure() {
    local folder=$1
    shift
    local stamp="$folder/configured-with" wanted
    wanted="$* ${CC-} $(find_nvcc || true) $(ls "$root/build-nccl" 2>/dev/null || true)"
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
    [[ ! -f $folder/build.ninja ]] || rm -rf "$folder" # meson's own wipe keeps the old options
    meson setup "$folder" "$root" "$@" >&2
    printf '%s\n' "$wanted" >"$stamp"
}

compile() {
    ninja -C "$1" >&2
}

# Prints the TAP line of each skipped case in the reports that record-test left in a folder.
list_skips() {
    # Criterion reports a case that --filter left out as skipped, though another run may cover it.
    find "$1" -name '*.tap' -exec cat {} + | awk '
        /# SKIP test was skipped$/ { left_out[$3] = $0; next }
        { seen[/^not ok/ ? $4 : $3] = 1 }
        /^ok .*# SKIP/
        END {
            for (name in left_out)
                if (!(name in seen))
                    print left_out[name]
        }'
}

# Prints "N passed, N failed, N skipped" for such a folder, after the names of the failures. Fails
# if there are any, or if nothing passed.
count_tests() {
    find "$1" -name '*.tap' -exec cat {} + | awk -v skipped="$(list_skips "$1" | wc -l)" '
        /^not ok/ { failed++; print > "/dev/stderr"; next }
        !/# SKIP/ { passed++ }
        END {
            printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
            exit failed || !passed
        }'
}
