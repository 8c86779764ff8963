"""Machines for a test: each is an sshd in its own network, mount and PID namespace, on a bridge with no way out."""

import os
import pwd
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import constants

import simulated_gpu

ADDRESSES = {"head": "10.213.0.10", "worker1": "10.213.0.11", "worker2": "10.213.0.12"}
CODE = "/mnt/speaker-platform/code"
CHECKOUT = Path(__file__).parents[2]
UV = CHECKOUT / ".tools/bin/uv"
NETWORK = "10.213.0.0/24"
LAPTOP, S3_PORT = "10.213.0.1", 9000
AWS = {
    "AWS_ENDPOINT_URL": f"http://{LAPTOP}:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
}

# The machine's own home at /mnt, its own /tmp and /dev/shm, and no sight of the laptop's corpus.
_BOOT = """
set -e
name=$1 address=$2 home=$3 shared=$4 hidden=$5 checkout=$6
hostname $name
mount --bind $home /mnt
mount --bind $shared/passwd /etc/passwd
mount --bind $shared/hosts /etc/hosts
for folder in $hidden /run /dev/shm; do mount -t tmpfs none $folder; done
# A checkout below /tmp must stay in sight, for its .venv and the simulated GPU.
case $checkout in /tmp/*) mkdir -p /mnt$checkout; mount --bind $checkout /mnt$checkout;; esac
mount --rbind /mnt/tmp /tmp
mkdir /run/sshd
until ip link show in-$name >/dev/null 2>&1; do sleep 0.05; done
ip link set lo up
ip address add $address/24 dev in-$name
ip link set in-$name up
/usr/sbin/sshd -D -e -f /mnt/sshd_config &
wait
"""

_SSHD = """
HostKey /mnt/host_key
AuthorizedKeysFile /mnt/authorized_keys
StrictModes no
UsePAM no
PasswordAuthentication no
"""


def intercepted(calls):
    """The variables with which each Python process refuses any call past the machines, and notes it in a file."""
    folder = str(CHECKOUT / "tests/intercepting")
    return {"PYTHONPATH": folder, "OUTSIDE_CALLS_FILE": str(calls), "OUTSIDE_CALLS_ALLOWED": NETWORK}


def _login_script(name):
    """As on AWS's image, the login puts a cuDNN on the library path. The workers have a simulated GPU."""
    variables = {**AWS, **intercepted("/mnt/outside-calls"), "LD_LIBRARY_PATH": "/mnt/cuda"}
    variables["PYTHONPATH"] += f":{CODE}/platform:{CODE}/trainers"
    variables["PATH"] = f"{sys.base_prefix}/bin:/usr/bin:/bin"
    variables["HF_HUB_CACHE"] = constants.HF_HUB_CACHE
    # Installing then takes the wheels that `make install` fetched, and copies none of them.
    cache = subprocess.run([UV, "cache", "dir"], capture_output=True, text=True, check=True).stdout.strip()
    variables |= {"UV_OFFLINE": "1", "UV_CACHE_DIR": cache, "UV_LINK_MODE": "symlink", "UV_COMPILE_BYTECODE": "0"}
    if name != "head":
        variables |= simulated_gpu.environment(variables)
    return "".join(f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


def _ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True)


class Machines:
    def __init__(self, folder: Path, hidden: Path):
        assert os.getpid() == 1, "run `make test-cluster`, which gives the test namespaces of its own"
        self.folder, self.hidden, self._running = folder, hidden, {}
        self.key = new_key(folder / "key")
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        (folder / "passwd").write_text("\n".join(["root:*:0:0::/mnt:/bin/bash", *others, ""]))
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        self.user = pwd.getpwuid(0).pw_name
        _ip("link", "set", "lo", "up")
        _ip("link", "add", "switch", "type", "bridge")
        _ip("address", "add", f"{LAPTOP}/24", "dev", "switch")
        _ip("link", "set", "switch", "up")

    def home(self, name):
        return self.folder / name

    def boot(self, name):
        home = self.home(name)
        (home / "tmp").mkdir(parents=True)
        new_key(home / "host_key")
        (home / "authorized_keys").write_text(self.key.with_suffix(".pub").read_text())
        (home / "sshd_config").write_text(_SSHD)
        (home / ".bashrc").write_text(_login_script(name))
        (home / "cuda").mkdir()
        (home / "cuda/libcudnn.so.9").touch()
        (home / "outside-calls").touch()
        # No package index is in reach, so the machine has uv already.
        (home / "speaker-platform/tools/bin").mkdir(parents=True)
        (home / "speaker-platform/tools/bin/uv").symlink_to(UV)
        isolated = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        arguments = [name, ADDRESSES[name], home, self.folder, self.hidden, CHECKOUT]
        with (home / "boot.log").open("wb") as log:
            process = subprocess.Popen([*isolated, "bash", "-c", _BOOT, "boot", *arguments], stderr=log)
        self._running[name] = process
        while not psutil.Process(process.pid).children():
            time.sleep(0.02)
        _ip("link", "add", f"to-{name}", "type", "veth", "peer", "name", f"in-{name}", "netns", process.pid)
        _ip("link", "set", f"to-{name}", "master", "switch", "up")
        while not self.listens(name, 22):
            assert process.poll() is None, (home / "boot.log").read_text()
            time.sleep(0.1)

    def listens(self, name, port):
        with socket.socket() as probe:
            probe.settimeout(2)
            return probe.connect_ex((ADDRESSES[name], port)) == 0

    def processes(self, name, text):
        """What is known of those whose command line holds the text."""
        found = []
        for process in psutil.Process(self._running[name].pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if text in " ".join(process.cmdline()):
                    found.append({"nice": process.nice(), "environment": process.environ()})
        return found

    def kill(self, name):
        """As a power cut does: the cable goes dead first, so no connection is closed in order."""
        _ip("link", "set", f"to-{name}", "down")
        process = self._running.pop(name)
        process.send_signal(signal.SIGKILL)
        process.wait()

    def kill_all(self):
        for name in list(self._running):
            self.kill(name)
