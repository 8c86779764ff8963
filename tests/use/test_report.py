"""The report of simulated searches, whose truth is known, read in a browser as a user would."""

import html
import re

import numpy as np
import pandas as pd
import pytest

from journals import Simulated, lopsided
from speaker_platform.record import events
from speaker_platform.record.effects import Effect
from speaker_platform.record.journal import holding
from speaker_platform.record.naming import parameters
from speaker_platform.reports.effects import importance
from speaker_platform.reports.families import families_of

# Every cell, caption and chart that is displayed but lies beyond the screen's right edge.
OFF_SCREEN = """() => [...document.querySelectorAll('th, td, p, svg, .legend span')]
    .filter(each => !each.closest('.scrolls') && each.getBoundingClientRect().right > innerWidth)
    .map(each => each.textContent)"""


@pytest.fixture
def report(stored, command):
    def report(search):
        search.write()
        assert not command("report", search.name).err
        return (stored.folder / f"{search.name}.html").read_text()

    return report


def part(page, start, end="</section>"):
    return page.partition(start)[2].partition(end)[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows(markup):
    """The cells of each row but the titles'."""
    table = [re.split(r"<t[hd]\b[^>]*>", row)[1:] for row in markup.split("<tr>")[2:]]
    return [[words(cell.partition("</table>")[0]).removeprefix("● ") for cell in row] for row in table]


def effect(setting, value, difference, verdict, metric="age_mae"):
    return Effect(
        **{"metric": metric, "unit": "years" if metric == "age_mae" else "points", "verdict": verdict},
        **{"score": 5 + difference, "reference_score": 5, "difference": difference, "smallest_detectable": 0.5},
        **{"interval": (difference - 0.3, difference + 0.3), "p_value": 0.01, "speakers": 30, "seeds": 2},
        **{"setting": setting, "value": value, "reference": 3, "family": "mlp", "trial": 1},
    )


def test_effects_are_within_a_family_where_pooling_would_reverse_them(stored, report):
    search = lopsided(stored, "stored", "lopsided", trials=2000)
    page, trials = report(search), stored.record("lopsided").trials.values()
    pooled = pd.DataFrame([parameters(trial.start.config) | trial.metrics for trial in trials])
    by_bins = pooled.groupby("mel_bins")["relative_error"].median()
    assert by_bins[64] < by_bins[128] - 0.3
    assert pooled["age_weight"].corr(pooled["relative_error"]) < -0.6

    medians = {tuple(row[:2]): float(row[2]) for row in rows(part(page, 'data-setting="mel_bins"', "</table>"))}
    for family in ("mlp", "cnn"):
        assert medians[family, "64"] - medians[family, "128"] == pytest.approx(0.05, abs=0.012)
        shares = dict(
            re.findall(r"(\w+) (\d+)%", words(part(part(page, 'id="importance"'), f"</b> {family} ", "</table>")))
        )
        assert shares.keys() == {"mel_bins", "learning_rate", "age_weight"}
        assert int(shares["age_weight"]) <= 5 < min(int(shares["mel_bins"]), int(shares["learning_rate"]))
    assert "observed, not controlled" in page and "Never varied within a family: features, mfcc_count" in page
    assert len(page) < 700_000


def test_a_setting_that_applies_to_some_trials_gets_no_credit_for_the_one_it_depends_on(stored):
    search, random = Simulated(stored, "stored", "conditional"), np.random.default_rng(0)
    for number in range(100):
        features, error = {"kind": "mel", "mfcc_count": None}, random.normal(0.5, 0.01)
        if number % 2:
            features, error = {"kind": "mfcc", "mfcc_count": int(random.choice([13, 40]))}, error + 0.2
        search.trial("mlp", error, features=features)
    search.trial("mlp", 100.0, features={"kind": "mfcc", "mfcc_count": 13})
    shares = importance(families_of(search.write())[0])
    assert shares["features"] > 0.95 and "mfcc_count" in shares


def test_it_opens_with_the_scores_the_best_family_and_the_worst_group(stored, report):
    search = Simulated(stored, "stored", "few")
    for family, error in (("cnn", 0.5), ("mlp", 0.4), ("mlp", 0.6), ("mlp", 0.9), ("lstm", 0.7)):
        search.trial(family, error)
    search.trial("lstm", 0.1, state="pruned")
    search.trial("lstm", 0.1, state="failed")
    age = search.source.tests[0].scores["age"]
    group = {"baseline": 9.0, "clips": 20}
    age["by"] = {
        "gender": {"female": group | {"mae": 1.0, "speakers": 9}, "male": group | {"mae": 44.44, "speakers": 5}},
        "accent": {"rare": group | {"mae": 99.0, "speakers": 4}},
    }
    search.finish(members=[0, 1])
    page = report(search)
    opening = words(part(page, 'id="findings">'))
    assert f"off by {age['mae']:.2f} years on average, against {age['baseline']:.2f} years" in opening
    assert re.search(r"best family is mlp: .* is 0\.400 .*, 0\.100 better than the next, cnn", opening)
    assert "ensemble of 2 trials from mlp and cnn" in opening
    assert "on age for male speakers (44.44 years off, 5 speakers)" in opening and "rare" not in opening
    families = [[*row[:3], *row[-4:]] for row in rows(part(page, 'id="families"'))]
    assert families == [
        ["mlp", "0.400", "0.600", "3", "3", "4.5 s (43%)", ""],
        ["cnn", "0.500", "0.500", "1", "1", "1.5 s (14%)", ""],
        ["lstm", "0.700", "0.700", "3", "1", "4.5 s (43%)", "1 failed"],
    ]
    assert (
        "6 of 7 trials. Left out: 1 with no final score." in words(page)
        and "Not worked out for mlp, cnn and lstm" in page
    )


def test_the_leaderboard_has_every_member_and_says_which_epoch_was_kept(stored, report):
    search = lopsided(stored, "stored", "lopsided", trials=40)
    outlier = search.trial("cnn", 50.0, model={"backbone": "cnn"}, training={"keep": "best"})
    search.finish(members=[outlier])
    page = report(search)
    first, *_, last = board = rows(part(page, 'id="leaderboard"'))
    assert first[-3] == "last of 4" and f"{len(board)} of 41 ranked trials" in page
    assert last[0].startswith(f"41. #{outlier} ") and (last[-3], last[-1]) == ("best, 4 of 4", "in the model")
    assert "Off the chart: 1 trial with relative_error above" in page


def test_trials_that_cannot_win_and_odd_settings_are_shown_for_what_they_are(stored, report):
    search = Simulated(stored, "stored", "odd", objectives=["gender_accuracy"])
    search.trial("alone", 0.01, only="age")
    search.trial("subset", 0.02, all_clips=False)
    for number in range(24):
        options = {"sizes": [8, number % 2], "act": [0.5, "relu", None][number % 3], "bias": number % 5 == 0}
        search.trial("own", 0.2 + number / 100, model={"options": options})
        search.trial("tied", 0.2, age_weight=1 + number / 7)
    for number in range(8):
        search.trial(f"extra{number}", 0.9)
    page = report(search)
    assert "own and tied tied" in words(page) and "gender accuracy of its best trial is 90.0%" in words(page)
    remarks = {row[0]: (row[1], row[-1]) for row in rows(part(page, 'id="families"'))}
    assert remarks["alone (age only)"] == ("0.010 (relative_error)", "cannot win: fewer tasks")
    assert remarks["subset"] == ("99.0%", "cannot win: a subset of the clips")
    assert {"sizes", "act", "bias"} <= set(words(part(page, 'id="importance"', "</table>")).split())
    assert "Not worked out for tied" in page and "show 55 of 58 trials" in page
    assert "2 in families after the first 9" in page and "1 with fewer tasks" in page


def test_it_says_why_there_is_no_model(stored, report):
    search = Simulated(stored, "stored", "early")
    search.trial("mlp", 0.5, state="running")
    with holding(search.folder):
        assert "still running. No model has been chosen" in report(search)
    assert "was interrupted" in report(search)
    search.add(events.Closed(outcome="failed", reason="the disk is <full>"))
    assert "The search failed: the disk is &lt;full&gt;. No model" in report(search)


def test_every_number_is_on_a_phones_screen_and_nothing_is_fetched(stored, report, browser):
    search = lopsided(stored, "stored", "lopsided", trials=200)
    search.trial("$\\frac{</text><script>document.title='ran'</script>$ 普通话", 0.2)
    noisy = {"condition": "In noise", "clips": 90, "speech_seconds": 1.5, "coverage": {"age": 0.875}}
    search.finish(members=[1], conditions=[events.ConditionScores(**noisy, metrics={"age_mae": 12.34})])
    effects = [
        effect("duration", 2, 1.25, "worse"),
        effect("mel_bins", "</text><script>$x^$", 0.1, "no difference shown"),
        effect("duration", 2, 0.1, "no difference shown", "gender_accuracy"),
    ]
    fields = {"options": [], "cross_validated": True, "seeds_asked": 2, "unanswered": [], "seconds_left": 0}
    search.add(events.Ablated(name="default", effects=effects, **fields))
    markup = report(search)
    assert rows(part(markup, 'id="conditions"')) == [["In noise", "1.5", "12.34", "88%", "90"]]
    assert "1 showed a difference: duration 2 in place of 3 in mlp is worse (age MAE +1.25 years)" in markup

    page, requested, complaints = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address := (stored.folder / "lopsided.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (390, 768, 1000, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OFF_SCREEN) == [] and page.evaluate("document.documentElement.scrollWidth") <= width
    assert (
        page.locator("#ablation svg").count() == 2 and page.locator("#ablation svg").first.get_by_text("3 → 2").count()
    )
    assert "+0.95 to +1.55" in page.locator("#ablation").inner_text()
    assert page.locator("script").count() == 0 and page.title() == "lopsided (synthetic)"
    assert [url for url in requested if not url.startswith("data:")] == [address] and not complaints
