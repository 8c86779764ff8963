"""One name for each accent of English, which Common Voice has renamed over time and other corpora spell their way."""

from speaker_platform.corpora.text import fold

_SPELLINGS = {
    "united states": ["us", "usa", "american", "united states english"],
    "england": ["english", "england english"],
    "canada": ["canadian", "canadian english"],
    "australia": ["australian", "australian english"],
    "new zealand": ["newzealand", "new zealand english"],
    "ireland": ["irish", "irish english"],
    "northern ireland": ["northernirish", "northern irish"],
    "scotland": ["scottish", "scottish english"],
    "wales": ["welsh", "welsh english"],
    "south asia": ["india", "indian", "india and south asia (india, pakistan, sri lanka)"],
    "southern africa": [
        "african",
        "southafrican",
        "south africa",
        "southern african (south africa, zimbabwe, namibia)",
    ],
    "philippines": ["filipino"],
    "singapore": ["singaporean english"],
    "malaysia": ["malaysian english"],
    "hong kong": ["hongkong", "hong kong english"],
    "west indies": ["bermuda", "west indies and bermuda (bahamas, bermuda, jamaica, trinidad)"],
    "south atlantic": ["southatlandtic", "south atlantic (falkland islands, saint helena)"],
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings)}


def english_accent(text: str) -> str | None:
    return _NAMES.get(fold(text))
