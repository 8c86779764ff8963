"""The manual's commands, spaces and links."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from commands import SMALL_DEMO
from speaker_platform.cli.main import parse
from speaker_platform.spaces.library import load_space, read_space

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "platform/speaker_platform", ROOT / "trainers/speaker_trainers"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    lines = (line for block in blocks(text, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("platform ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page.read_text()):
        assert parse(words).command == words[0]
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("text", blocks((ROOT / "docs/spaces.md").read_text(), "yaml"))
def test_example_space_is_valid(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert load_space("example", read_space(str(tmp_path / "example.yaml"))).plan.stages


def test_the_architectures_tables_of_packages_are_the_import_rules():
    text = (ROOT / "docs/architecture.md").read_text()
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = {each["containers"][0]: each["layers"] for each in contracts if each["type"] == "layers"}
    for package in PACKAGES:
        table = text.partition(f"| In `{package.relative_to(ROOT)}` |")[2].partition("\n\n")[0]
        rows = [re.findall(r"\w+", cell) for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)]
        assert [" | ".join(row) for row in rows] == layers[package.name]
        assert {name for row in rows for name in row} == {file.parent.name for file in package.glob("*/__init__.py")}


def test_the_architecture_names_code_that_exists():
    named = re.findall(r"(?:`(\w+)` in )?`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    for name, file in named:
        found = [folder / file for folder in (*PACKAGES, ROOT) if (folder / file).exists()]
        assert found or file == "platform/__init__.py", file
        if name:
            assert any(re.search(rf"^(class|def) {name}\b", each.read_text(), re.MULTILINE) for each in found), name


def test_readme_tour_runs_as_written(platform):
    """Only the search is made shorter. `platform ui`, which does not end, is run by the browser test."""
    (platform.folder / "voices").mkdir()
    platform.run("corpus", *SMALL_DEMO, "--manifest", "all.csv")
    table = pd.read_csv(platform.folder / "all.csv")[["path", "speaker", "age", "gender"]]
    table.to_csv(platform.folder / "voices/clips.csv", index=False)
    shutil.copy(table["path"][0], platform.folder / "call.wav")
    platform.write("short.yaml", "training: {epochs: 30}")
    for words in commands((ROOT / "README.md").read_text().partition("## With your own recordings")[2]):
        if words[0] != "ui":
            printed = platform.run(*words, *(["--space", "short.yaml"] if words[0] == "search" else [])).stdout
    assert re.search(rf"call\.wav .*\b{table['gender'][0]}", printed)
