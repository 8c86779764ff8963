"""What a killed command leaves behind."""

import socket
import subprocess
import sys
import time

import psutil
import pytest

from commands import quiet_port
from speaker_platform.scratch import scratch_folder


def test_a_killed_process_leaves_no_scratch_folder(tmp_path):
    code = (
        "import pathlib, sys; from speaker_platform.scratch import scratch_folder\n"
        "with scratch_folder(pathlib.Path(sys.argv[1])) as folder:\n"
        "    (folder / 'file').touch(); print(flush=True); input()"
    )
    parent = tmp_path / "a $name; with 'quotes'"
    with subprocess.Popen(
        [sys.executable, "-c", code, parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        assert any(parent.iterdir())
        process.kill()
    while any(parent.iterdir()):
        time.sleep(0.01)


def test_what_a_power_cut_left_is_removed_but_not_what_is_in_use(tmp_path):
    with scratch_folder(tmp_path) as used:
        (tmp_path / "speaker-platform-left" / "behind").mkdir(parents=True)
        with scratch_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {used, new}
    assert not any(tmp_path.iterdir())


def test_nothing_of_the_users_is_swept_and_no_link_is_followed(tmp_path):
    kept = [tmp_path / "scratch" / "notes", tmp_path / "elsewhere" / "speaker-platform-checkout"]
    for folder in kept:
        folder.mkdir(parents=True)
    (tmp_path / "scratch" / "speaker-platform-link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    for parent in ("scratch", "link"):
        with scratch_folder(tmp_path / parent):
            assert all(folder.exists() for folder in kept)


@pytest.mark.slow
def test_a_killed_ui_leaves_no_server(stored):
    ui = stored.start("ui", "--no-browser", "--port", port := quiet_port())
    assert "The MLflow UI is at" in ui.stdout.readline()
    started = psutil.Process(ui.pid).children(recursive=True)
    ui.kill()
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in started):
        time.sleep(0.1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
