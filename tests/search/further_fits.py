"""Run by test_fits.py in a process of its own: trains and scores more fits of the search `first`, on real workers."""

import numpy as np

from speaker_platform.cli.running import working_on
from speaker_platform.environment import Environment
from speaker_platform.home import Home
from speaker_platform.record.fits import Fit, FitData
from speaker_platform.search.planning import reopen_search
from speaker_platform.search.workers.runtime import Hardware

home = Home.from_environment()
plan = reopen_search("first", home, Hardware(cpus=1, gpus=0))
with Environment.current().applied(), working_on(plan, home, started=None, resume="") as session:
    import ray

    from speaker_platform.search.reopening import reopen_fits

    record = session.journal.record
    trial = next(each for each in record.trials.values() if each.config.training.most_epochs > 1 and each.curve)
    config = trial.config.model_dump(mode="json")
    config["training"]["epochs"] = 2
    corpus, fits = reopen_fits(plan, session, [trial.config])
    first, reseeded = (Fit(trial=trial.number, data=FitData.without_fold(1), repeat=n, config=config) for n in (0, 1))
    invalid = first.model_copy(update={"config": config | {"tasks": {}}})

    assert fits.held_out_outputs([first], "Giving up", lambda: True) == ({}, {first: "out of time"})
    outputs, failures = fits.held_out_outputs([first, invalid, reseeded], "Training")
    assert list(failures) == [invalid] and "invalid config" in record.fits[invalid.name].failure
    assert not np.array_equal(outputs[first]["age"], outputs[reseeded]["age"])
    assert fits.weights(first) is None

    # Only what was damaged is trained again, and it comes out the same.
    ends = dict(record.fits)
    session.journal.folder.fit(reseeded.name).outputs.write_bytes(b"damaged")
    again, _ = fits.held_out_outputs([first, reseeded], "Training again")
    assert record.fits[first.name] is ends[first.name] and record.fits[reseeded.name] is not ends[reseeded.name]
    np.testing.assert_array_equal(again[reseeded]["age"], outputs[reseeded]["age"])

    # A fit whose worker dies under it is trained again on a new one, and comes out the same.
    killed = []

    def kill_the_worker_once():
        if not killed and fits.pool.ready and fits.pool.ready[0].fits:
            killed.append(fits.pool.ready[0])
            ray.kill(killed[0].actor)
        return False

    # Long enough that it cannot end before the kill arrives.
    long = reseeded.model_copy(update={"config": config | {"training": config["training"] | {"epochs": 200}}})
    undisturbed, _ = fits.held_out_outputs([long], "Training for long")
    session.journal.folder.fit(long.name).outputs.unlink()
    again, failures = fits.held_out_outputs([long], "Losing a worker", kill_the_worker_once)
    assert killed and killed[0] not in fits.pool.ready and not failures
    np.testing.assert_array_equal(again[long]["age"], undisturbed[long]["age"])

    # The same workers score another table of clips, and then go on with the first.
    rows, workers = fits.held_out_rows(first), fits.pool.ready
    fits.require([first], "Training for its weights")
    backwards = session.extract(corpus.clips.iloc[rows[::-1]], trial.config.extractions())
    (other,) = fits.outputs([(first, np.arange(len(rows)))], backwards)
    (own,) = fits.outputs([(first, rows)])
    np.testing.assert_allclose(other["age"][::-1], outputs[first]["age"], rtol=1e-5)
    np.testing.assert_array_equal(own["age"], outputs[first]["age"])
    assert workers and fits.pool.ready == workers
