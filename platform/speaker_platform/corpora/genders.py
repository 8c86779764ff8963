"""The words and letters for a gender."""

from collections.abc import Iterable

from speaker_platform.corpora.text import column_name

_ENGLISH = {
    **dict.fromkeys(["female", "f", "w", "woman", "girl", "feminine", "female_feminine", "famale"], "female"),
    **dict.fromkeys(["male", "m", "man", "boy", "masculine", "male_masculine"], "male"),
    **dict.fromkeys(["child", "children", "kid"], "child"),
    **dict.fromkeys(["non_binary", "nonbinary", "nb"], "non-binary"),
    **{name: name for name in ["other", "intersex", "transgender", "diverse"]},
}
_WORDS = {
    **_ENGLISH,
    **dict.fromkeys(["weiblich", "frau", "femme", "féminin", "femenino", "feminino", "mujer", "mulher"], "female"),
    **dict.fromkeys(["männlich", "mann", "homme", "masculin", "masculino", "hombre", "homem", "varón"], "male"),
    **dict.fromkeys(["女", "女性"], "female"),
    **dict.fromkeys(["男", "男性"], "male"),
}
# Beside these, M is the Spanish mujer or the Portuguese mulher.
_M_MAY_BE_FEMALE = {"h", "v", "hombre", "homem", "varón", "varon", "mujer", "mulher"}


def parse_gender(text: str) -> str | None:
    return _WORDS.get(column_name(text))


def ambiguous_letters(values: Iterable[str], *, letters_are_defined: bool) -> set[str]:
    """The letters of a column whose meaning its other values do not settle.

    `letters_are_defined` is for formats, such as Kaldi's and TIMIT's, which say that their letters are m and f.
    """
    seen = set(map(column_name, values))
    letters = set()
    has_english_company = any(_ENGLISH.get(value) in ("female", "male") for value in seen - {"m"})
    if seen & _M_MAY_BE_FEMALE or not (letters_are_defined or has_english_company):
        letters.add("m")
    # Beside N, for nő, F is the Hungarian férfi: a man.
    if "n" in seen and not seen & {"m", "male", "female"}:
        letters.add("f")
    return letters & seen
