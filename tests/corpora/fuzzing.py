"""Reads damaged copies of valid label files: `python -m corpora.fuzzing FOLDER SEED CASES [SECONDS]`, from tests/.

A file may be read or refused. Anything else ends the run: another exception, a crash, a hang, or too much memory.
"""

import contextlib
import faulthandler
import gzip
import io
import itertools
import random
import re
import resource
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd

from corpora import forms, layouts
from speaker_platform.corpora.listing import read_listing
from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.manifest import exclusions, manifest, write_csv
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.summary import show_corpus
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.prediction.inputs import is_listing

MOST_BYTES = 3 << 30
MOST_SECONDS_PER_CASE = 60
LONGEST_MESSAGE = 2000
TOKEN = re.compile(rb'"[^"\n]*"|[\w./-]+')
WORDS = [
    *("", '""', "null", "true", "[]", "{}", "[[1]]", '{"a": {"": 1}}', '"\\ud800"', '"\\u0000"', "\0", "\x1b[2J", '"'),
    *("0", "-1", "1e999", "nan", "inf", "9" * 400, "1,5", "1:75", "0 days", "NaT", "20-29", "60+", "H", "m", "NA"),
    *("path", "speaker", "start", "end", "stop", "offset", "duration", "channel", "split", "id", "utterance", "label"),
    *("source", "key", "seconds", "age", "gender", "age_group", "tracks", "sources", "copy_of", "_place", "test"),
    *("..", "/", "~/x", "sp0.9-", "a|", "=1+1", "'-", "é", "男", "\u2028", "x" * 5000, "1" * 5000 + "x"),
]


def write_samples(folder):
    """Valid corpora, as the name of the reader, the folder, and options."""
    for person in layouts.PEOPLE[:10]:
        layouts.write_audio(folder / f"audio/{person.number}.wav")
    rows = pd.DataFrame(
        {"id": f"u{p.number}", "path": f"{folder}/audio/{p.number}.wav", "seconds": 0.2, "rate": 8000}
        | {"speaker": f"s{p.number}", "age": p.age, "gender": p.gender, "split": "test" if p.is_test else "train"}
        for p in layouts.PEOPLE[:10]
    )
    samples = []
    for form in forms.FORMS:
        (folder / form.__name__).mkdir()
        samples.append(("csv", *form(folder / form.__name__, rows)))
    table = rows.assign(start="0:00.05", end=0.2, channel=0, accent="north")
    for name, save in [("clips.csv", table.to_csv), ("clips.xlsx", table.to_excel)]:
        (folder / name.replace(".", "_")).mkdir()
        save(folder / name.replace(".", "_") / name, index=False)
        samples.append(("csv", folder / name.replace(".", "_"), {}))
    for layout in (layouts.kaldi, layouts.kaldi_segments):
        layout(folder / layout.__name__)
        utterances = (folder / layout.__name__ / "train/utt2spk").read_text().split()[::2]
        pairs = [f"{name} {utterances[place // 2 * 2]}" for place, name in enumerate(utterances[:6])]
        layouts.write_lines(folder / layout.__name__ / "train/utt2uniq", pairs)
        samples += [("kaldi", folder / layout.__name__, {})] * 2
    return samples


def mutate(content, draw):
    place, lines, tokens = draw.randint(0, len(content)), content.split(b"\n"), list(TOKEN.finditer(content))
    word, kind = draw.choice(WORDS).encode(), draw.randrange(9)
    if kind < 4 and tokens:
        token = draw.choice(tokens[:12] if kind == 0 else tokens)
        if token[0].startswith(b'"') and draw.random() < 0.6:
            word = b'"' + word + b'"'
        if kind == 1:
            return content.replace(token[0], word)
        return content[: token.start()] + (draw.choice(tokens)[0] if kind == 2 else word) + content[token.end() :]
    if kind == 4:
        return content[:place]
    if kind == 5:
        return content[:place] + draw.choice([word, b",", b"\n", b"\t", b" ", b"\r"]) + content[place:]
    if kind == 6:
        return b"\n".join(draw.choices(lines, k=draw.randint(1, len(lines) + 1)))
    return flip(content, draw)


def flip(content, draw):
    """Keeps the length, without which a binary file is refused at once. Its description of itself is at the ends."""
    if not content:
        return content
    end = min(len(content), 900)
    place = draw.choice([draw.randrange(len(content)), draw.randrange(end), len(content) - 1 - draw.randrange(end)])
    return content[:place] + bytes([draw.randrange(256)]) + content[place + 1 :]


def damaged(file, draw):
    content = file.read_bytes()
    is_packed = file.suffix == ".gz" and draw.random() < 0.9
    change = flip if file.suffix in (".parquet", ".arrow", ".xlsx") and draw.random() < 0.9 else mutate
    content = gzip.decompress(content) if is_packed else content
    for _ in range(draw.choice([1, 1, 2, 4])):
        content = change(content, draw)
    return gzip.compress(content) if is_packed else content


def outcome(action):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            action()
    except PlatformError as error:
        assert len(str(error).encode()) < LONGEST_MESSAGE, f"the message is too long: {str(error)[:300]}"
        return "refused"
    return "read"


def run_case(sample, draw, home):
    name, folder, options = sample
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    file = draw.choice([file for file in files if file.suffix != ".wav"])
    intact = file.read_bytes()
    file.write_bytes(damaged(file, draw))

    def show():
        corpus = load_corpus(CorpusRequest(name=name, data={name: folder}, **options), home, needs_a_task=False)
        show_corpus(corpus)
        for table in (manifest, exclusions):
            write_csv(table(corpus), home.root / "out.csv")

    try:
        listed = file.with_name("wav.scp") if name == "kaldi" else file
        if is_listing(listed):
            outcome(lambda: read_listing(listed, home))
        return outcome(show)
    except BaseException as error:
        kept = home.root / f"failed-{file.name}"
        kept.write_bytes(file.read_bytes())
        error.add_note(f"{file} was damaged as in {kept}")
        raise
    finally:
        file.write_bytes(intact)


def main(folder, seed, cases, seconds=float("inf")):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    samples, home, outcomes = write_samples(folder), Home(folder / "home"), Counter()
    home.root.mkdir()
    deadline = time.monotonic() + seconds
    for case, sample in zip(range(cases), itertools.cycle(samples)):
        if time.monotonic() > deadline:
            break
        faulthandler.dump_traceback_later(MOST_SECONDS_PER_CASE, exit=True)
        outcomes[run_case(sample, random.Random(f"{seed}/{case}"), home)] += 1
    print(outcomes["read"], "read,", outcomes["refused"], "refused")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
