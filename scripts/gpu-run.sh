# `gpu-check run`. It works from the source tree, and from the copy inside the packed folder.
# shellcheck shell=bash

packed=${root:?}/build-gpu
[[ ! -f $root/revision ]] || packed=$root

logs=$PWD/build-gpu-logs
limit=600
filter=''
bench_flags=()
scratch=''
nvidias_nccl=''
running='' # the process id of the current step's `timeout`
mps=''     # the folder of our MPS daemon, while it runs

# Only those that the machine lacks, so that its own programs are not given ours.
provide_libraries() {
    local library known
    known=$(PATH=$PATH:/sbin ldconfig -p)
    mkdir "$scratch/lib"
    for library in "$packed"/lib/*; do
        [[ $known == *$'\t'"${library##*/} "* ]] || ln -s "$library" "$scratch/lib"
    done
    export LD_LIBRARY_PATH=$packed/src/libgyre:$scratch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# With an empty pipe folder, CUDA finds no daemon, not even one that the machine runs.
use_no_mps() {
    mkdir -p "$scratch/no-mps"
    export CUDA_MPS_PIPE_DIRECTORY=$scratch/no-mps
}

start_mps() {
    mps=$(mktemp -d "$scratch/mps.XXXXXX")
    export CUDA_MPS_PIPE_DIRECTORY=$mps CUDA_MPS_LOG_DIRECTORY=$mps
    timeout 30 nvidia-cuda-mps-control -d
}

stop_mps() {
    [[ $mps ]] || return 0
    echo quit | timeout 30 nvidia-cuda-mps-control || say "The MPS daemon of $mps did not quit."
    cat "$mps"/*.log >>"$logs/mps.log" 2>/dev/null || true
    mps=''
    use_no_mps
}

clean_up() {
    if [[ $running ]] && kill "$running" 2>/dev/null; then
        wait "$running" || true
    fi
    stop_mps
    rm -rf "$scratch"
}

# limited STEP COMMAND...: in the background, because bash runs no trap during a foreground command.
limited() {
    local status=0
    timeout --verbose --kill-after=10 "$limit" "${@:2}" </dev/null &> >(tee "$logs/$1.log") &
    running=$!
    wait "$running" || status=$?
    running=''
    return "$status"
}

# judge REPORTS STATUS: turns skips into failures.
judge() {
    sed -i -E 's/^(ok .*)# SKIP/not \1# skipped:/' "$1"/*.tap
    count_tests "$1" >/dev/null 2>&1 && return "$2"
}

# record STEP PROGRAM...: runs a test program.
record() {
    local reports=$scratch/reports/$1 status=0
    mkdir -p "$reports"
    limited "$1" "$packed/scripts/record-test" "$reports" "${@:2}" || status=$?
    [[ ! $filter ]] || sed -i '/# SKIP test was skipped$/d' "$reports"/*.tap
    judge "$reports" "$status"
}

# One case at a time: ranks whose kernels wait for each other must all fit on the GPU at once.
criterion() {
    record "$1" "$packed/tests/gpu/$2" --jobs 1 --verbose ${filter:+--filter "$filter"}
}

step_tests() {
    start_mps && criterion tests gpu-tests
}

step_faults() {
    criterion faults gpu-fault-tests
}

step_sanitizer() {
    PATH=$PATH:/usr/local/cuda/bin record sanitizer compute-sanitizer --tool memcheck \
        --target-processes all --error-exitcode 1 "$packed/tests/gpu/gpu-memcheck"
}

step_torchrun() {
    record torchrun "$packed/tests/cluster/torchrun_job.py" "$packed/src/libgyre/libgyre.so"
}

step_nccl() {
    start_mps && limited nccl "$packed/tests/nccl/gpu_jobs.py" check "$packed"
}

step_nccl-faults() {
    limited nccl-faults "$packed/tests/nccl/gpu_jobs.py" faults "$packed"
}

# Sets `nvidias_nccl`, if one was packed.
unpack_nccl() {
    [[ -f $packed/libnccl.so.2.xz && ! $nvidias_nccl ]] || return 0
    xz --decompress --threads=0 --stdout "$packed/libnccl.so.2.xz" >"$scratch/libnccl.so.2" &&
        nvidias_nccl=$scratch/libnccl.so.2
}

step_nccl-bench() {
    unpack_nccl && start_mps && limited nccl-bench "$packed/tests/nccl/gpu_jobs.py" bench \
        "$packed" ${nvidias_nccl:+"$nvidias_nccl"}
}

# in_python STEP ARGUMENT...: runs python3 with the wheel, and with its own libgyre.
in_python() {
    [[ -d $scratch/site ]] ||
        python3 -m pip install --quiet --no-index --target "$scratch/site" "$packed"/gyre-*.whl || return
    limited "$1" env --chdir="$packed" "PYTHONPATH=$scratch/site" \
        "LD_LIBRARY_PATH=${LD_LIBRARY_PATH#*:}" "${@:2}"
}

# pytest STEP ARGUMENT...
pytest() {
    local reports=$scratch/reports/$1
    mkdir -p "$reports"
    in_python "$1" python3 -m pytest -q --tb=short --durations=5 -m 'gpu or real_gpu' \
        "--tap=$reports/pytest.tap" ${filter:+-k "$filter"} "${@:2}"
    judge "$reports" "$?"
}

step_python() {
    start_mps && pytest python tests/python/torch --ignore=tests/python/torch/test_faults.py
}

step_python-faults() {
    pytest python-faults tests/python/test_{gpu,frameworks}.py tests/python/torch/test_faults.py
}

step_python-bench() {
    rm -f "$logs/python.jsonl"
    unpack_nccl && start_mps && in_python python-bench ${nvidias_nccl:+"LD_PRELOAD=$nvidias_nccl"} \
        python3 bench/python/compare --raw "$logs/python.jsonl" call gpu cpu "${bench_flags[@]}"
}

step_bench() {
    rm -f "$logs/bench.jsonl"
    unpack_nccl && start_mps && limited bench "$packed/bench/compare" --build "$packed" \
        ${nvidias_nccl:+--nccl "$nvidias_nccl"} \
        --raw "$logs/bench.jsonl" --ranks 2,4 "${bench_flags[@]}"
}

# It runs its own MPS daemons.
step_sweep() {
    rm -f "$logs/sweep.jsonl"
    unpack_nccl && limited sweep "$packed/bench/sweep" --build "$packed" \
        ${nvidias_nccl:+--nccl "$nvidias_nccl"} --raw "$logs/sweep.jsonl" "${bench_flags[@]}"
}

run_steps() {
    local step start verdict status=0 summary=$logs/summary.log
    {
        echo "Gyre $(<"$packed/revision") on Linux $(uname -r)"
        nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
    } >"$summary" || die "nvidia-smi finds no GPU here"
    for step; do
        echo "==== $step"
        start=$SECONDS verdict=passed
        "step_$step" || verdict=FAILED status=1
        stop_mps
        printf '%-10s %s %5d s\n' "$step" "$verdict" $((SECONDS - start)) >>"$summary"
    done
    if [[ -d $scratch/reports ]]; then
        count_tests "$scratch/reports" >>"$summary" 2>&1 || status=1
    fi
    echo "==== summary; logs are in $logs"
    cat "$summary"
    return "$status"
}

run() {
    local steps=()
    while (($#)); do
        case $1 in
        tests | faults | sanitizer | torchrun | nccl | nccl-faults | nccl-bench | bench | sweep | \
            python | python-faults | python-bench)
            steps+=("$1") && shift && continue
            ;;
        --) bench_flags+=("${@:2}") && break ;;
        --logs) logs=${2-}; [[ $logs ]] || die "--logs needs a folder" ;;
        --limit) limit=${2-}; [[ $limit =~ ^[1-9][0-9]*$ ]] || die "--limit needs seconds" ;;
        --filter) filter=${2-}; [[ $filter ]] || die "--filter needs a pattern" ;;
        *) die "run does not know '$1'; see --help" ;;
        esac
        shift 2
    done
    ((${#steps[@]})) ||
        steps=(tests faults sanitizer torchrun nccl nccl-faults nccl-bench python python-faults bench)
    [[ -f $packed/revision ]] || die "there is no $packed; make it with 'gpu-check pack'"
    have nvidia-smi || die "there is no nvidia-smi here, so no GPU to run on"

    mkdir -p "$logs"
    logs=$(realpath "$logs")
    scratch=$(mktemp -d)
    trap clean_up EXIT
    trap 'exit 1' HUP INT TERM
    provide_libraries
    use_no_mps
    run_steps "${steps[@]}"
}
