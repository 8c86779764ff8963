"""Machines for a test: each is an sshd in its own network, mount and PID namespace, on a bridge with no way out."""

import os
import pwd
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil

ADDRESSES = {"head": "10.213.0.10", "worker1": "10.213.0.11", "worker2": "10.213.0.12"}
CODE = "/mnt/speaker-platform/code"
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
name=$1 address=$2 home=$3 shared=$4 hidden=$5
hostname $name
mount --bind $home /mnt
mount --bind $shared/passwd /etc/passwd
mount --bind $shared/hosts /etc/hosts
for folder in $hidden /run /dev/shm; do mount -t tmpfs none $folder; done
mount --bind /mnt/tmp /tmp
mkdir /run/sshd
until ip link show in-$name >/dev/null 2>&1; do sleep 0.05; done
ip link set lo up
ip address add $address/24 dev in-$name
ip link set in-$name up
/usr/sbin/sshd -D -e -f /mnt/sshd_config &
wait
"""

_SSHD = f"""
HostKey /mnt/host_key
AuthorizedKeysFile /mnt/authorized_keys
StrictModes no
UsePAM no
PasswordAuthentication no
SetEnv PYTHONPATH={CODE}/platform:{CODE}/trainers {" ".join(map("=".join, AWS.items()))}
"""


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
        isolated = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        arguments = [name, ADDRESSES[name], home, self.folder, self.hidden]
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

    def command_lines(self, name):
        processes = psutil.Process(self._running[name].pid).children(recursive=True)
        return [" ".join(each.as_dict(["cmdline"])["cmdline"] or ()) for each in processes if each.is_running()]

    def kill(self, name):
        """As a power cut does: the cable goes dead first, so no connection is closed in order."""
        _ip("link", "set", f"to-{name}", "down")
        process = self._running.pop(name)
        process.send_signal(signal.SIGKILL)
        process.wait()

    def kill_all(self):
        for name in list(self._running):
            self.kill(name)
