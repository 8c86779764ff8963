"""`platform ui` on a store with several searches, in a browser at 1280 px that has never seen MLflow."""

import json
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from commands import SMALL_DEMO, quiet_port
from journals import Simulated, lopsided
from speaker_platform.record import events
from speaker_platform.tracking.publishing import publish_report
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store
from speaker_platform.tracking.views import starting_links


def mirrored(search):
    runs = SearchRuns(Store(search.platform.home), search.write())
    runs.update()
    return runs


def listed(platform, search, view=""):
    """The numbers of the trials on the first page of a saved view."""
    client, record = platform.mlflow(), platform.record(search)
    experiment = client.get_experiment_by_name(record.settings.model_name)
    state = json.loads(json.loads(experiment.tags[f"mlflow.sharedViewState.{record.created.id}{view}"])["state"])
    order = [f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"] if "orderByKey" in state else []
    runs = client.search_runs([experiment.experiment_id], state["searchFilter"], order_by=order, max_results=100)
    return [int(run.data.tags["trial"]) for run in runs]


@contextmanager
def ui(platform, browser):
    """Yields a page, the printed links by title, and all that was printed."""
    server, printed = platform.start("ui", "--no-browser", "--port", quiet_port()), ""
    try:
        while "MLFLOW_TRACKING_URI" not in printed:
            line = server.stdout.readline()
            assert line, server.stderr.read()
            printed += line
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        yield page, dict(re.findall(r"^  (\S.*?)  +(http\S+)$", printed, re.MULTILINE)), printed
    finally:
        server.send_signal(signal.SIGTERM)
        platform.finish(server)


def row_with(page, text):
    """MLflow draws a row in two halves."""
    number = page.locator("[role=row]", has=page.get_by_text(text)).first.get_attribute("row-index")
    return page.locator(f"[role=row][row-index='{number}']")


def text_of(row):
    return " ".join(" ".join(row.all_inner_texts()).split())


def is_whole(element):
    """Whether nothing covers or cuts its text."""
    return element.evaluate("""element => {
        const range = document.createRange();
        range.selectNodeContents(element);
        const box = range.getBoundingClientRect();
        return element.contains(document.elementFromPoint(box.right - 2, box.top + box.height / 2));
    }""")


def test_the_views_follow_a_search_as_it_goes(stored, command, monkeypatch):
    monkeypatch.setattr("speaker_platform.tracking.views._RUNS_LOADED", 3)
    search = Simulated(stored, "stored", "going")
    failed = search.trial("mlp", 0.5, state="failed")
    runs = mirrored(search)
    assert listed(stored, "going") == [failed]
    notes = starting_links(runs.client).notes
    assert "going has not finished" in notes[0] and Path(notes[1].partition("is the file ")[2]).is_file()

    pruned, slow = search.trial("mlp", 0.01, state="pruned"), search.trial("cnn", 0.9)
    third, second = search.trial("mlp", 0.4), search.trial("mlp", 0.3)
    mirrored(search)
    assert listed(stored, "going", "-families") == [second, third, slow]
    first = search.trial("mlp", 0.2)
    search.finish(members=[first, slow])
    mirrored(search)
    assert listed(stored, "going") == [first, second, third, slow]
    assert listed(stored, "going", "-families") == [first, second, slow]
    assert listed(stored, "going", "-model") == [first, slow]
    assert set(listed(stored, "going", "-others")) == {failed, pruned}


def test_an_empty_store_gets_a_link_that_is_not_to_traces(platform, command):
    platform.home.root.mkdir()
    links = starting_links(Store(platform.home).connect())
    assert (
        list(links.pages.values()) == ["/#/models?workflowType=machine_learning"] and "no search yet" in links.notes[0]
    )


def test_each_printed_link_opens_what_it_names(stored, command, browser):
    done = lopsided(stored, "stored", "done", trials=6)
    done.finish(members=[1])
    publish_report(mirrored(done), done.folder, stored.record("done"))
    broken = Simulated(stored, "stored", "broken")
    broken.trial("mlp", 0.5, state="failed")
    broken.add(events.Closed(outcome="failed", reason="every trial failed"))
    mirrored(broken)
    going = lopsided(stored, "stored", "going", trials=8)
    encoder = {"kind": "encoder", "encoder": "openai/whisper-small"}
    best = going.trial("whisper_small", 0.1, age_weight=1.234, features=encoder, model={"backbone": "mlp"})
    going.trial("mlp", 0.01, state="pruned")
    going.trial("mlp", 0.01, state="running")
    mirrored(going)

    with ui(stored, browser) as (page, links, printed):
        model = done.source.settings.model_name
        titles = [
            "Trials of going",
            "Families of going",
            f"Searches for {model}",
            "Report of done",
            "Model registry",
        ]
        assert list(links) == titles and "The search going has not finished" in printed
        assert "<h1>done</h1>" in Path(re.search("is the file (.*)", printed)[1]).read_text()

        page.goto(links["Trials of going"])
        first_row = page.locator("[role=row][row-index='0']")
        name = first_row.get_by_text(re.compile(f"#{best} mlp.*, whisper-small"))
        name.wait_for()
        assert is_whole(name) and is_whole(first_row.get_by_text("1.234"))
        page.get_by_text("9 matching runs").wait_for()

        page.goto(links["Families of going"])
        for backbone in ("mlp", "cnn"):
            page.locator(".parcoords .tick", has_text=backbone).wait_for()

        page.goto(links[f"Searches for {model}"])
        page.set_viewport_size({"width": 2400, "height": 800})
        page.get_by_text("every trial failed").wait_for()
        assert "running" in text_of(row_with(page, "going")) and "failed" in text_of(row_with(page, "broken"))
        assert str(done.source.tests[0].scores["age"]["mae"])[:5] in text_of(row_with(page, "done"))

        page.goto(links["Report of done"])
        assert "The best family is mlp" in page.frame_locator("iframe").locator("#findings").inner_text()

        page.goto(links["Model registry"])
        page.get_by_role("link", name="Version 1").wait_for()

        failed = stored.record("broken").created.id
        page.goto(links["Trials of going"].replace(stored.record("going").created.id, failed))
        # MLflow reads a view only when its page loads.
        page.reload()
        page.get_by_text("out of memory").wait_for()


@pytest.mark.slow
def test_real_searches_that_finished_failed_and_still_run(platform, browser):
    result = platform.json("search", *SMALL_DEMO, "--trials", 8, "--name", "done")
    platform.run("search", *SMALL_DEMO, "--trials", 2, "--name", "broken", "--max-model-size", "1KB", status=1)
    running = platform.start("search", *SMALL_DEMO, "--time", "10m", "--name", "going")
    try:
        platform.wait_for(running, "going", lambda record: len(record.trials) > 12)
        with ui(platform, browser) as (page, links, printed):
            assert "The search going has not finished" in printed
            page.goto(links["Trials of going"])
            page.locator("[role=row][row-index='0']").get_by_text(re.compile(r"#\d+ ")).wait_for()
            page.set_viewport_size({"width": 2400, "height": 800})
            page.goto(links["Searches for demo"])
            for name, state in (("going", "running"), ("broken", "failed"), ("done", "finished")):
                row_with(page, name).get_by_text(state, exact=True).wait_for()
            page.goto(links["Report of done"])
            opening = page.frame_locator("iframe").locator("#findings").inner_text()
            assert f"off by {result['test']['age']['mae']:.2f} years" in opening
            page.goto(links["Model registry"])
            page.get_by_text(f"Test: age {result['test']['age']['mae']:.2f} years").wait_for()
        platform.run("report", "going")
        assert "still running" in (platform.folder / "going.html").read_text()
    finally:
        running.send_signal(signal.SIGINT)
        running.communicate()
