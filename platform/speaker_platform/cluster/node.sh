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
# Tasks that ask for no GPU see none.
export RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
# Ray's login shell sets this for everything that it starts.
unset PYTHONWARNINGS

# Licensed speech and its features lie below.
chmod 700 "$root"
ulimit -n "$(ulimit -Hn)"

action=$1
shift
case $action in
install)
    python3 -m pip install --quiet --upgrade --target "$root/tools" uv==0.14.0
    "$root/tools/bin/uv" sync --project "$root/code" --locked --no-dev --python 3.11
    # `ray down` and `ray exec` look for ray in a login shell. It goes last, so that it hides nothing.
    line='export PATH="$PATH:$HOME/speaker-platform/code/.venv/bin"'
    grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
    ;;
head)
    ray stop
    python -m speaker_platform.cluster.head start
    # Under the second autoscaler, machines reached over SSH never join.
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats \
        --autoscaling-config="$HOME/ray_bootstrap_config.yaml" "$@"
    ;;
worker)
    ray stop
    ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats "$@"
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
