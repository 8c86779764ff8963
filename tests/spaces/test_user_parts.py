"""Spaces that name a user's own files: finding them, and what `platform spaces --check` says of their mistakes."""

import random
import re
import shutil
from pathlib import Path

import pytest

from corpora.vectors import WIDTH, write_embeddings
from spaces.random_points import random_point
from speaker_platform.cli.main import main
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.naming import describe, parameters
from speaker_platform.search.planning import plan_search
from speaker_platform.search.request import SearchRequest
from speaker_platform.spaces.library import load_space, read_space
from speaker_platform.spaces.user_files import find_user_files
from speaker_trainers.parts import UserFiles, UserPartError, user_digest, user_function

ROOT = Path(__file__).parents[2]
SPACE = """\
length: {seconds: 0.3}
model:
  backbone: net.py:Net
  options:
    hidden: {int: [4, 9]}
"""
NET = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, input_width, hidden):
        super().__init__()
        self.layer, self.width = nn.Linear(input_width, hidden), hidden

    def forward(self, frames, mask):
        x = self.layer(frames)
        return (x * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
"""
LAYER, BODY = "nn.Linear(input_width, hidden), hidden", "x = self.layer(frames)"
# What is replaced in the network, by what, and what is then said.
MISTAKES = {
    "syntax": (BODY, "x = self.layer(frames", r"net.py:10: SyntaxError"),
    "import": ("import torch\n", "import not_installed\n", r"net.py:1: ModuleNotFoundError: .*'not_installed'"),
    "exit": ("import torch\n", "raise SystemExit(3)\n", r"net.py:1: SystemExit: 3"),
    "name": ("class Net", "class Other", r"net.py has no function Net; it defines Other"),
    "option": (", hidden):", ", units=4):", r"net.py:5: .*argument 'hidden'. Its options are: units"),
    "no width": ("self.width", "self.size", r"net.py:5: the module needs an attribute `width`"),
    "typo": (BODY, "x = self.layr(frames)", r"net.py:10: AttributeError: .*'layr'"),
    "shape": (LAYER, "nn.Linear(input_width, 4), hidden", r"net.py:9: .* \[3, 9\], not \[3, 4\] \(with hidden=9\)"),
    "one end of a range": (BODY, f"{BODY}.unflatten(2, (2, -1)).flatten(2)", r"net.py:10: .* \(with hidden=9\)"),
    "detached": (BODY, f"{BODY}.detach()", r"net.py:9: no gradient reaches"),
    "in place": (BODY, f"{BODY}.exp().mul_(2)", r"net.py:9: in the backward pass: RuntimeError"),
    "root of 0": (BODY, "x = (self.layer(frames) * 0).sqrt()", r"net.py:9: its gradients are not finite"),
    "always random": (BODY, "x = nn.functional.dropout(self.layer(frames))", r"net.py:9: .*other values each time"),
    "mixes clips": (BODY, f"{BODY}.cumsum(0)", r"net.py:9: .*batch_first"),
    "not saved": (LAYER, "[nn.Linear(input_width, hidden)][0].__call__, hidden", r"net.py:9: .*saved and loaded"),
}  # fmt: skip


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where the space lies, which is not the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my parts").mkdir()
    return tmp_path / "my parts"


@pytest.fixture
def check(folder, capsys):
    def check(space, status, **modules):
        write(folder, {"space.yaml": space} | {f"{name}.py": text for name, text in modules.items()})
        assert main(["spaces", "my parts/space.yaml", "--check"]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return check


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="")


def files_of_space(folder, space="features: {kind: 'lib/f.py:f'}"):
    write(folder, {"space.yaml": space})
    return find_user_files(load_space(str(folder / "space.yaml"), space))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_reported_once_with_the_users_line(mistake, check):
    old, new, expected = MISTAKES[mistake]
    assert old in NET
    _, line = check(SPACE, 1, net=NET.replace(old, new)).splitlines()
    assert re.match(rf"  my parts/space.yaml:3: model.backbone: {expected}", line), line


def test_a_mistake_in_a_feature_or_in_a_helper_names_that_file(check):
    helper = "def scale(x):\n    return 1 / 0\n"
    feature = "from helper import scale\n\ndef f(samples, rate):\n    return scale(samples)\n"
    said = check(f"{SPACE}features: {{kind: 'mfcc+feature.py:f'}}", 1, net=NET, helper=helper, feature=feature)
    assert "space.yaml:6: features.kind: helper.py:2: ZeroDivisionError" in said


def test_a_file_that_would_not_be_stored_cannot_be_read(folder, check):
    for place in (folder, folder.parent):
        (place / "scale.txt").write_text("2")
    beside = "import pathlib; (pathlib.Path(__file__).parent / 'scale.txt').read_text()\n"
    for reading in (beside, "open('scale.txt').close()\n"):
        said = check(SPACE, 1, net=reading + NET)
        assert "net.py:1: FileNotFoundError" in said and "DATA_FILES" in said
    check(SPACE, 0, net="DATA_FILES: list[str] = ['scale.txt']\n" + beside + NET)
    assert Path.cwd() == folder.parent


def test_a_network_on_embeddings_is_tried_at_the_corpus_width_or_not_built(folder, check):
    space = f"{SPACE}features: {{kind: embedding}}"
    check(space, 0, net=NET.replace("Linear(input_width", f"Linear({WIDTH}"))

    def plan(width):
        table = write_embeddings(folder / str(width), width)
        corpus = CorpusRequest(name="csv", data={"csv": table})
        return plan_search(SearchRequest(corpus, space=str(folder / "space.yaml")), Home(folder / "home"))

    assert plan(WIDTH).user_files.parts
    with pytest.raises(PlatformError, match=r"net\.py:10: RuntimeError"):
        plan(16)
    assert "Its options are: units" in check(space, 1, net=NET.replace(", hidden):", ", units):"))


def test_mistakes_in_the_space_itself(check):
    assert "space.yaml:3: model.backbone: there is no file" in check(SPACE, 1)
    assert "model.width: never takes effect" in check(f"{SPACE}  width: 8\n", 1, net=NET)
    assert "model.options.hidden: never takes effect" in check(SPACE.replace("net.py:Net", "cnn"), 1)
    assert "or your own as FILE.py:FUNCTION" in check(SPACE.replace(":Net", ""), 1)


def test_a_file_from_windows_that_prints_is_valid(check):
    net = "\ufeffprint('hello')\n" + NET
    assert check(SPACE, 0, net=net.replace("\n", "\r\n")).startswith("my parts/space.yaml is valid")


def test_the_example_and_the_manuals_parts_are_valid(folder, check):
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    check((folder / "space.yaml").read_text(), 0)
    page = (ROOT / "docs/extending.md").read_text()
    spaces, modules = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)[:2] for kind in ("yaml", "python"))
    check("".join(spaces), 0, my_net=modules[0], my_feature=modules[1])


def test_options_are_drawn_and_named_like_any_setting(folder):
    write(folder, {"space.yaml": f"{SPACE}    sizes: [3, 5]\n    epochs: {{choice: [a, b]}}\ntraining: {{epochs: 2}}"})
    space = load_space("mine", read_space(str(folder / "space.yaml")))
    configs = [random_point(space, ["age"], random.Random(seed)) for seed in range(40)]
    named = [parameters(config) for config in configs]
    assert {each["hidden"] for each in named} == set(range(4, 10))
    assert {(each["sizes"], each["epochs"], each["options_epochs"]) for each in named} == {
        ("[3, 5]", 2, "a"),
        ("[3, 5]", 2, "b"),
    }
    assert describe(configs[0]).startswith(f"net.py:Net hidden={named[0]['hidden']} sizes=[3, 5]")


PACKAGE = {
    "lib/f.py": "from pathlib import Path\nimport json, beside\nfrom util import maths\nDATA_FILES = ['n.txt']\n"
    "def f():\n    return maths.BASE + beside.STEP * json.loads((Path(__file__).parent / 'n.txt').read_text())\n",
    "lib/beside.py": "STEP = 10",
    "lib/n.txt": "2",
    "util/__init__.py": "",
    "util/maths.py": "from .deep import BASE",
    "util/deep.py": "BASE = 100",
}


def test_a_copy_holds_what_a_file_needs_and_runs_without_the_originals(folder, tmp_path):
    write(folder, PACKAGE | {"lib/secret.py": "", "notes.txt": ""})
    files = files_of_space(folder)
    assert set(files.parts["lib/f.py"].files) == set(PACKAGE)
    files.save(tmp_path / "copy")
    shutil.rmtree(folder)
    with UserFiles.load(tmp_path / "copy").in_use():
        assert user_function("lib/f.py:f")() == 120


@pytest.mark.parametrize(("name", "text", "result"), [("util/deep.py", "BASE = 200", 220), ("lib/n.txt", "3", 130)])
def test_two_versions_have_their_own_digests_and_run_side_by_side(name, text, result, folder, tmp_path):
    write(folder, PACKAGE)
    first = files_of_space(folder).save(tmp_path / "first")
    write(folder, {name: text})
    found = []
    for files in (first, files_of_space(folder), first):
        with files.in_use():
            found.append((user_function("lib/f.py:f")(), user_digest("lib/f.py:f")))
    assert [each for each, _ in found] == [120, result, 120]
    assert found[0][1] == found[2][1] != found[1][1]


def test_an_edit_after_a_file_was_read_is_neither_run_nor_copied(folder, tmp_path):
    write(folder, PACKAGE)
    files = files_of_space(folder)
    write(folder, {"lib/beside.py": "STEP = 11"})
    with pytest.raises(UserPartError, match=r"beside\.py has changed"), files.in_use():
        user_function("lib/f.py:f")
    with pytest.raises(UserPartError, match=r"beside\.py has changed"):
        files.save(tmp_path / "copy")
