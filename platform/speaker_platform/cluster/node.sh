#!/usr/bin/env bash
# What the cluster files run on each machine:
#   node.sh install            this checkout, at its locked versions
#   node.sh head|worker [...]  start Ray, with any further options of `ray start`
#   node.sh stop               on the head: end Ray and MLflow, and save to the bucket
#   node.sh run COMMAND...     a command in the cluster's environment
set -euo pipefail

root=$HOME/speaker-platform
export PATH=$root/code/.venv/bin:$PATH
export PLATFORM_HOME=$root/home
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
# Ray's login shell sets this for everything that it starts.
unset PYTHONWARNINGS

# torch brings its own CUDA libraries, and fails if parts of another cuDNN are found first, as on AWS's images.
# So only the folders stay that hold the GPU's driver or Python's own library, and no cuDNN.
holds() { compgen -G "$1/$2" >/dev/null; }
kept=
IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}:"
for folder in "${folders[@]}"; do
    if { holds "$folder" 'libcuda.so.1' || holds "$folder" 'libpython3*'; } && ! holds "$folder" 'libcudnn*'; then
        kept=${kept:+$kept:}$folder
    fi
done
if [ -n "$kept" ]; then export LD_LIBRARY_PATH=$kept; else unset LD_LIBRARY_PATH; fi

# It is empty unless the cluster file says send_hf_token.
if [ -s "$root/hf_token" ]; then export HF_TOKEN_PATH=$root/hf_token; fi

# Licensed speech and its features lie below.
chmod 700 "$root"
ulimit -n "$(ulimit -Hn)"

action=$1
shift
case $action in
install)
    uv=$root/tools/bin/uv version=0.14.0
    if [[ $("$uv" --version 2>/dev/null) != "uv $version"* ]]; then
        python3 -m pip install --quiet --upgrade --target "$root/tools" "uv==$version"
    fi
    "$uv" sync --project "$root/code" --locked --no-dev --python 3.11
    # `ray down` and `ray exec` look for ray in a login shell. It goes last, so that it hides nothing.
    line='export PATH="$PATH:$HOME/speaker-platform/code/.venv/bin"'
    grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
    ;;
head)
    ray stop
    python -m speaker_platform.cluster.head start
    # Under the second autoscaler, machines reached over SSH never join.
    export RAY_enable_autoscaler_v2=0
    # How long a new worker may take to answer SSH. Ray would wait for a quarter of an hour.
    export AUTOSCALER_NODE_START_WAIT_S=${AUTOSCALER_NODE_START_WAIT_S:-300}
    python -m speaker_platform.cluster.ray_start --head --port=6379 --dashboard-host=127.0.0.1 \
        --autoscaling-config="$HOME/ray_bootstrap_config.yaml" "$@"
    ;;
worker)
    ray stop
    python -m speaker_platform.cluster.ray_start --address="$RAY_HEAD_IP:6379" "$@"
    ;;
stop)
    ray stop
    python -m speaker_platform.cluster.head stop
    ;;
run)
    exec "$@"
    ;;
*)
    echo "node.sh: expected install, head, worker, stop or run, not $action" >&2
    exit 2
    ;;
esac
