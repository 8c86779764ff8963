"""Leaves out the clips that cannot be used: first by what their rows say, and later by their audio."""

from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.corpus import (
    COLUMNS,
    PLACE,
    PROBLEM,
    SEGMENT_COLUMNS,
    SOUND,
    UNWANTED,
    VALUE,
    Corpus,
    are_embeddings,
    is_embedding,
    leave_out,
    reason_where,
    with_problem,
)
from speaker_platform.corpora.segments import cut_advice, parse_segments
from speaker_platform.corpora.speakers import one_spelling
from speaker_platform.corpora.splits.joining import join_speakers
from speaker_platform.corpora.tasks import choose_learnable_tasks
from speaker_platform.corpora.text import counted, printable, some
from speaker_platform.errors import PlatformError

_SAME_CLIP = ["path", *SEGMENT_COLUMNS, "speaker", "split"]

# By the first word of the reason.
_LIKELY_CAUSES = {
    "missing": "The audio is not unpacked or mounted, or the listed paths are those of another machine.",
    "unreadable": "The files' permissions, or the storage they lie on, keep them from being read.",
    "empty": "A download or a copy did not finish, or segment times are not in seconds.",
    "truncated": "A download or a copy did not finish, or segment times are not in seconds.",
    "undecodable": "The files are not audio, or are samples without a header.",
    "Git": "These are Git LFS pointers, not the audio. Run `git lfs pull` in their repository.",
    "shorten-compressed": "Convert them with sph2pipe or, if a Kaldi wav.scp calls it, pass --run-pipes.",
    "sample": "The headers are damaged, or the files are not speech.",
    "longer": "Give each stretch of speech a row of its own, with start and end.",
    "silent": "The wrong channel or input was recorded, or a conversion went wrong.",
    "non-finite": "A conversion went wrong.",
    "no": "Channels are counted from 0.",
}
_ABOUT_EMBEDDINGS = "Each clip needs one vector of numbers, in a .npy file or in the table, and all of one length."


def validate_clips(found: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The usable clips, whose labels are still text; those left out as faulty; and those left out otherwise."""
    has_numbers = "start" in found and found["start"].dtype == float
    text_columns = found.columns.difference(SEGMENT_COLUMNS) if has_numbers else found.columns
    found = found.fillna(dict.fromkeys(text_columns, "")).reset_index(drop=True)
    if not has_numbers:
        found = parse_segments(found)
    columns = dict.fromkeys([*COLUMNS, UNWANTED, PLACE, *sorted(found.columns)])
    clips = pd.DataFrame({column: found.get(column, "") for column in columns}, index=found.index)
    clips, unwanted = leave_out(clips.drop(columns=UNWANTED), clips[UNWANTED])
    clips = clips.assign(speaker=one_spelling(clips["speaker"]))

    if are_embeddings(clips["path"]):
        clips = with_problem(clips, clips["path"] == "", "no embedding")
        clips = with_problem(clips, ~is_embedding(clips["path"]), "not a .npy file like the others", clips["path"])
    else:
        clips = with_problem(clips, clips["path"] == "", "no audio path")
        clips = with_problem(clips, is_embedding(clips["path"]), "a .npy file among audio files", clips["path"])
    clips = with_problem(clips, clips["path"].str.contains("\0", regex=False), "impossible audio path", clips["path"])
    clips = with_problem(clips, clips["speaker"] == "", "no speaker")
    clips, faulty = leave_out(clips, clips[PROBLEM])
    clips = clips.drop(columns=[PROBLEM, VALUE])
    clips, repeated = leave_out(clips, _repeats(clips))
    return _in_order(clips), faulty, pd.concat([unwanted, repeated])


def _repeats(clips: pd.DataFrame) -> pd.Series:
    suspects = clips[clips["path"].duplicated(keep=False)].sort_values("utterance", kind="stable")
    copies = suspects.duplicated([name for name in suspects if name != "utterance" and not name.startswith(PLACE)])
    conflicts = suspects[~copies].duplicated(_SAME_CLIP, keep=False).reindex(suspects.index, fill_value=False)
    return reason_where(copies, "listed twice").mask(conflicts, "listed twice with different labels")


def _in_order(clips: pd.DataFrame) -> pd.DataFrame:
    """Sorted by utterance. Names that repeat, such as sa1 under every speaker, are told apart."""
    shared = clips["utterance"].duplicated(keep=False)
    if shared.any():
        twins = clips[shared].sort_values(_SAME_CLIP)
        names = twins["speaker"] + "/" + twins["utterance"]
        names = names.mask(names.duplicated(), names + "#" + (names.groupby(names).cumcount() + 1).astype(str))
        clips = clips.assign(utterance=clips["utterance"].mask(shared, names))
    return clips.sort_values("utterance", ignore_index=True)


def keep_usable(corpus: Corpus, checks: pd.DataFrame) -> Corpus:
    """`checks` has the index of `corpus.clips`, and the columns key, sound, seconds, problem and width."""
    if corpus.holds_embeddings:
        checks, width = _with_one_width(checks)
        corpus = replace(corpus, embedding_width=width)
    clips = corpus.clips.assign(key=checks["key"], seconds=checks["seconds"].astype(float), **{SOUND: checks["sound"]})
    clips, unusable = leave_out(clips, checks["problem"])
    if clips.empty or len(unusable) > corpus.request.max_unusable * len(checks):
        raise PlatformError(_explain(corpus, unusable))
    notes = corpus.notes
    if len(unusable):
        by_reason = sorted(unusable.groupby("reason")["path"], key=lambda each: -len(each[1]))
        reasons = some((f"{len(paths):,} {reason}, as in {paths.iloc[0]}" for reason, paths in by_reason), 8)
        advice = _advice_on_cuts(corpus, unusable)
        what = "embeddings" if corpus.holds_embeddings else "audio"
        notes += (f"{counted(len(unusable), 'clip')} with unusable {what} left out: {reasons}.{advice}",)
    corpus = replace(corpus, clips=clips, notes=notes, left_out=pd.concat([corpus.left_out, unusable]))
    corpus = join_speakers(corpus)
    tidy = replace(corpus, clips=corpus.clips.reset_index(drop=True), left_out=corpus.left_out.reset_index(drop=True))
    # A pinned corpus keeps the classes that its trials were trained for.
    return tidy if tidy.split_is_pinned else choose_learnable_tasks(tidy)


def _with_one_width(checks: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The checks with a problem for each embedding that is not as wide as most, and that width."""
    widths = checks["width"][checks["problem"] == ""].astype(int)
    if widths.empty:
        return checks, 0
    width = int(widths.mode()[0])
    others, problems = widths[widths != width], checks["problem"].copy()
    problems[others.index] = [f"{other:,} values where most have {width:,}" for other in others]
    return checks.assign(problem=problems), width


def _advice_on_cuts(corpus: Corpus, unusable: pd.DataFrame) -> str:
    may_be_badly_cut = unusable["reason"].str.startswith(("empty", "truncated", "silent")).any()
    return cut_advice(corpus.cut_by) if may_be_badly_cut else ""


def _explain(corpus: Corpus, unusable: pd.DataFrame) -> str:
    reason = unusable["reason"].mode()[0]
    examples = unusable["path"][unusable["reason"] == reason]
    cause = _LIKELY_CAUSES.get(reason.split()[0], "")
    if corpus.holds_embeddings:
        cause = _ABOUT_EMBEDDINGS
    message = (
        f"{len(unusable):,} of the {len(corpus.clips):,} clips of {corpus.name} are unusable. The commonest fault "
        f"({len(examples):,}) is: {reason}, as in {printable(examples.iloc[0])}. "
        + cause
        + _advice_on_cuts(corpus, unusable)
    )
    if len(unusable) < len(corpus.clips):
        message += " To go on with the rest, pass --max-unusable 1."
    return message
