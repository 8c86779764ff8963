"""The options that describe a corpus, shared by the commands that read one."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.corpora.request import CorpusRequest


def add_corpus_arguments(parser: argparse.ArgumentParser, *, required: bool = True, is_split: bool = True) -> None:
    """Unless `is_split`, the corpus is used whole with a model's own classes, so options for those are left out."""
    parser.add_argument(
        "corpus",
        nargs=None if required else "?",
        metavar="CORPUS",
        help="timit, commonvoice, voxceleb1, vctk, nisp, gmu, kaldi, csv or the synthetic demo; join several with +",
    )
    add = parser.add_argument_group("corpus").add_argument
    add("--data", action="append", metavar="[NAME=]PATH", help="where it lies (default: as last time, or data/CORPUS)")
    add("--tasks", type=_names, metavar="A,B", help="age, age_group, gender, accent, height, speaker or your column")
    add("--age-groups", type=_age_groups, metavar="GROUPS", help="decades (default), five, six or edges like 18,30,50")
    if is_split:
        add("--min-class-speakers", type=int, metavar="N", help="training speakers a class needs (default: 1 to 5)")
        add("--as-classes", type=_names, metavar="COLUMNS", help="learn these numeric columns of yours as classes")
        add("--as-number", type=_names, metavar="COLUMNS", help="learn these columns of yours as numbers")
    add("--max-unusable", type=float, metavar="SHARE", help="stop if more of the audio is unusable (default: 0.3)")

    add = parser.add_argument_group("labels and columns").add_argument
    add("--speakers", action="append", metavar="[NAME=]TABLE", help="join labels from a table with a row per speaker")
    add(
        "--path-pattern",
        metavar="PATTERN",
        help="csv: take columns from each file's path, as in '{speaker}_*'; a folder then needs no table of clips",
    )
    add("--map", action="append", type=_codes, metavar="COLUMN=A:B,C:D", help="what codes mean: gender=0:male,1:female")
    add("--column", action="extend", type=_renamings, metavar="OURS=YOURS", help="which column is which: speaker=label")
    add("--not-segments", type=_names, metavar="COLUMNS", help="these columns do not say where a clip starts or ends")

    add = parser.add_argument_group("split").add_argument
    if is_split:
        add("--split-seed", type=int, metavar="N", help="draws another split (default: 0)")
        add(
            "--split",
            choices=["auto", "speaker", "clip"],
            help="auto keeps a supplied split; speaker draws a new one; clip is 80/20 by clip, so speakers are seen",
        )
    add(
        "--unrelated-speaker-ids",
        action="store_true",
        default=None,
        help="equal speaker IDs in two corpora (joined with +, or a model's and another) are different people",
    )

    add = parser.add_argument_group("selection").add_argument
    add("--where", action="append", type=_condition, metavar="COLUMN=A,B", help="keep clips with one of these values")
    add("--ages", type=_age_range, metavar="10-59", help="keep speakers of these ages")
    add("--max-clips-per-speaker", type=int, metavar="N", help="keep at most N clips of each speaker")
    if is_split:
        add(
            "--balance",
            action="append",
            type=_class_limit,
            metavar="COLUMN[=N]",
            help="thin each class to N clips outside test (default: the size of the median class)",
        )

    add = parser.add_argument_group("particular corpora").add_argument
    add(
        "--each-row-is-a-speaker",
        action="store_true",
        default=None,
        help="no speaker is given, and no two clips share one",
    )
    add(
        "--run-pipes",
        action="store_true",
        default=None,
        help="kaldi: run the shell commands in wav.scp; only if you trust them",
    )
    add("--vctk-mic", type=int, choices=[1, 2], help="vctk 0.92: the microphone (default: 1)")
    add("--demo-speakers", type=int, metavar="N", help="demo: synthetic speakers (default: 100)")
    add("--demo-clips", type=int, metavar="N", help="demo: clips per speaker (default: 6)")


def corpus_request(arguments: argparse.Namespace) -> "CorpusRequest":
    from pydantic import ValidationError

    from speaker_platform.corpora.request import CorpusRequest
    from speaker_platform.corpora.tasks import label_column
    from speaker_platform.corpora.text import column_name

    # Each option is named as its field. `--name` belongs to the search.
    fields: dict[str, Any] = {
        field: value
        for field in CorpusRequest.model_fields.keys() - {"name", "data", "speakers"}
        if (value := getattr(arguments, field, None)) is not None
    }
    for field in fields.keys() & {"where", "balance"}:
        fields[field] = {column_name(column): value for column, value in fields[field]}
    for field in fields.keys() & {"as_classes", "as_number", "not_segments"}:
        fields[field] = tuple(map(column_name, fields[field]))
    if "column" in fields:
        fields["column"] = {label_column(ours): column_name(theirs) for ours, theirs in fields["column"]}
    if "map" in fields:
        fields["map"] = _merged_codes(fields["map"])
    name = arguments.corpus.lower()
    if arguments.speakers:
        fields["speakers"] = data_paths(name, arguments.speakers, "--speakers")
    try:
        return CorpusRequest(name=name, data=data_paths(name, arguments.data or []), **fields)
    except ValidationError as error:
        problems = (f"--{str(each['loc'][0]).replace('_', '-')}: {each['msg']}" for each in error.errors())
        raise PlatformError("; ".join(problems).replace("Value error, ", "")) from None


def data_paths(corpus: str, values: list[str], option: str = "--data") -> dict[str, Path]:
    """Values of the form `[NAME=]PATH`, by the name of their source."""
    sources, paths = corpus.split("+"), {}
    for value in values:
        name, equals, path = value.partition("=")
        if not (equals and name.isalnum()) or Path(value).exists():
            if len(sources) > 1:
                raise PlatformError(f"Say which part of {corpus} lies at {value}, as in {option} {sources[0]}={value}.")
            name, path = corpus, value
        if re.match(r"\w+://", path):
            raise PlatformError(f"{option} takes a path, not a URL. Mount or copy {path} first.")
        if not path or name.lower() in paths:
            raise PlatformError(f"{option} needs exactly one path for {name}.")
        paths[name.lower()] = Path(path)
    return paths


def _merged_codes(maps: Iterable[tuple[str, list[tuple[str, str]]]]) -> dict[str, dict[str, str]]:
    from speaker_platform.corpora.labels import as_code
    from speaker_platform.corpora.tasks import label_column

    merged: dict[str, dict[str, str]] = {}
    for key, codes in maps:
        source, colon, name = key.rpartition(":")
        column = source.strip().lower() + colon + label_column(name)
        for code, meaning in codes:
            if merged.setdefault(column, {}).setdefault(as_code(code), meaning) != meaning:
                raise PlatformError(f"--map gives the {column} {code} two meanings.")
    return merged


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("expected names with commas between them")


def _matched(pattern: str, text: str, example: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, text.strip()):
        return match
    raise argparse.ArgumentTypeError(f"expected something like {example}, not {text!r}")


def _age_groups(text: str) -> str | tuple[int, ...]:
    groups = _matched(r"decades|five|six|\d+(, *\d+)*", text.lower(), "five, six or 18,30,50")[0]
    return groups if groups.isalpha() else tuple(map(int, groups.split(",")))


def _age_range(text: str) -> tuple[int, int]:
    match = _matched(r"(\d+)-(\d+)", text, "10-59")
    return int(match[1]), int(match[2])


def _condition(text: str) -> tuple[str, list[str]]:
    match = _matched(r"([^=]+)=(.+)", text, "language=english")
    return match[1], _names(match[2])


def _codes(text: str) -> tuple[str, list[tuple[str, str]]]:
    example = "gender=0:male,1:female"
    match = _matched(r"([^=]+)=(.+)", text, example)
    pairs = [_matched(r"(.+):([^:]*)", pair, example) for pair in _names(match[2])]
    return match[1], [(pair[1].strip(), pair[2].strip()) for pair in pairs]


def _renamings(text: str) -> list[tuple[str, str]]:
    pairs = [_matched(r"([^=]*[^\W_][^=]*)=(.*[^\W_].*)", pair, "speaker=label") for pair in _names(text)]
    return [(pair[1], pair[2]) for pair in pairs]


def _class_limit(text: str) -> tuple[str, int | None]:
    match = _matched(r"([^=]+)(=([1-9]\d*))?", text, "age_group or age_group=5000")
    return match[1], int(match[3]) if match[3] else None
