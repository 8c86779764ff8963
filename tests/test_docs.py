"""The manual's commands, spaces and links."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from commands import SMALL_DEMO
from speaker_platform.cli.main import parse
from speaker_platform.spaces.library import load_space, read_space

ROOT = Path(__file__).parents[1]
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
