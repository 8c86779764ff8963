"""What remains of a corpus once its audio has been checked."""

from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.corpus import SOUND, Corpus, leave_out
from speaker_platform.corpora.segments import cut_advice
from speaker_platform.corpora.splits.joining import join_speakers
from speaker_platform.corpora.tasks import settle_tasks
from speaker_platform.corpora.text import counted, printable, some
from speaker_platform.errors import PlatformError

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
    return tidy if tidy.split_is_pinned else settle_tasks(tidy)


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
