# `gpu-check pack`. The folder keeps the build's layout, so that programs find libgyre and each other.
# shellcheck shell=bash

packed=${root:?}/build-gpu
required=(src/cli/gyre tests/gpu/gpu-tests tests/gpu/gpu-fault-tests tests/gpu/gpu-memcheck
    src/nccl/libnccl.so.2 tests/nccl/nccl-tests)

copy_programs() {
    local build=$1 file
    for file in "${required[@]}"; do
        [[ -x $build/$file ]] || die "$build has no $file; it needs -Dcuda=enabled -Dtests=enabled, and tests/nccl/get-headers"
    done
    while read -r file; do
        (cd "$build" && cp --no-dereference --parents "$file" "$packed")
        [[ -L $packed/$file ]] || strip --strip-debug "$packed/$file"
    done < <(cd "$build" && find src/{libgyre,nccl,cli} bench tests/{gpu,nccl} -maxdepth 1 \
        -xtype f -executable)
    cp "$build/src/nccl/missing_symbols.py" "$packed/src/nccl"
    [[ ! -d $build/bench/peers ]] || cp -r "$build/bench/peers" "$packed/bench"
    file=examples/gpu_decode
    [[ ! -x $build/$file ]] || install -D --strip "$build/$file" "$packed/$file"
}

copy_scripts() {
    (cd "$root" && cp --parents scripts/{gpu-check,gpu-run.sh,common.sh,record-test} \
        bench/{compare,figures,sweep,tables} bench/comparison/{.,sweep}/*.py tests/cluster/torchrun_job.py \
        tests/nccl/*.py pyproject.toml include/gyre.h tests/python/{.,torch}/*.py \
        bench/python/{compare,suites/*.{py,c}} "$packed")
}

# With the kernels of the build, which are not compiled again.
build_wheel() {
    local image
    image=$(meson introspect --buildoptions "$1" |
        python3 -c 'import json, sys; print(*(o["value"] for o in json.load(sys.stdin) if o["name"] == "kernel_image"))')
    python3 -m pip wheel --quiet --wheel-dir "$packed" -Csetup-args=-Dcuda=enabled \
        "-Csetup-args=-Dkernel_image=${image:-$(realpath "$1")/src/gpu/kernels.fatbin}" "$root"
}

# All but the C library's own. The peers' MPI is left out too: it must match the machine's mpirun.
copy_libraries() {
    mkdir "$packed/lib"
    (cd "$packed" && ldd "${required[@]}") | awk '$2 == "=>" { print $1, $3 }' | sort -u |
        while read -r name path; do
            case $name in
            libgyre.* | libnccl.* | libc.* | libm.* | libdl.* | librt.* | libpthread.* | libresolv.*) ;;
            *) cp "$path" "$packed/lib/$name" || die "cannot find $name" ;;
            esac
        done
}

copy_nccl() {
    if [[ $1 == *.xz ]]; then
        cp "$1" "$packed/libnccl.so.2.xz"
    else
        say "Compressing $1; pass an .xz to save this time"
        xz --threads=0 --stdout "$1" >"$packed/libnccl.so.2.xz"
    fi
}

pack() {
    local build='' nccl=''
    while (($#)); do
        case $1 in
        --build) build=${2-}; [[ -f $build/build.ninja ]] || die "--build needs a build folder" ;;
        --nccl) nccl=${2-}; [[ -f $nccl ]] || die "--nccl needs a file" ;;
        *) die "pack does not know '$1'; see --help" ;;
        esac
        shift 2
    done
    if [[ ! $build ]]; then
        build=$root/build-pack
        install_test_packages
        install_packages libopenmpi-dev xz-utils
        configure "$build" -Dcuda=enabled -Dtests=enabled
    fi
    compile "$build"

    rm -rf "$packed"
    mkdir "$packed"
    copy_programs "$build"
    copy_scripts
    copy_libraries
    build_wheel "$build"
    [[ ! $nccl ]] || copy_nccl "$nccl"
    { git -C "$root" describe --always --dirty 2>/dev/null || echo unknown; } >"$packed/revision"
    say "Packed $(du -sh "$packed" | cut -f 1). On the GPU machine: build-gpu/scripts/gpu-check run"
}
