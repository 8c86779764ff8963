"""The same invented people, written to disk as each corpus lays out its own."""

import io
import itertools
from dataclasses import dataclass

import numpy as np
import soundfile

_sounds = itertools.count()
CLIPS = 3


@dataclass(frozen=True)
class Person:
    number: int
    gender: str
    age: int
    accent: int
    is_test: bool

    @property
    def sex(self):
        return self.gender[0]

    @property
    def decade(self):
        return ["twenties", "thirties", "fourties"][self.age // 10 - 2]


PEOPLE = [Person(n, ["male", "female"][n % 2], 21 + n, n // 2 % 2, n % 5 == 4) for n in range(20)]
TAKES = [(person, take) for person in PEOPLE for take in range(1, CLIPS + 1)]


def write_audio(path, seconds=0.2):
    """Noise that no other file has. It is WAV whatever the name, which the decoder does not go by."""
    file = io.BytesIO()
    soundfile.write(
        file, np.random.default_rng(next(_sounds)).normal(0, 0.1, round(8000 * seconds)), 8000, format="WAV"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file.getvalue())


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def _timit(root, info, names):
    for person, take in TAKES:
        part, speaker = "TEST" if person.is_test else "TRAIN", f"{person.sex.upper()}MA{chr(65 + person.number)}0"
        for name in names(part, f"DR{person.accent + 1}", speaker, f"SX{take}"):
            write_audio(root / name)
    rows = [
        f"MA{chr(65 + p.number)}0  {p.sex.upper()}  {p.accent + 1}  {'TST' if p.is_test else 'TRN'}  "
        f"03/14/86  03/13/{86 - p.age}  5'07\"  ???  BS   SOME, FREE TEXT"
        for p in PEOPLE
    ]
    write_lines(root / info, [";ID  Sex DR Use  RecDate   BirthDate  Ht    Race Edu  Comments", *rows])


def timit_upper(root):
    _timit(root, "TIMIT/DOC/SPKRINFO.TXT", lambda *parts: [f"TIMIT/{'/'.join(parts)}.WAV"])


def timit_lower(root):
    _timit(root, "timit/doc/spkrinfo.txt", lambda *parts: [f"timit/{'/'.join(parts)}.wav".lower()])


def timit_kaggle(root):
    _timit(root, "SPKRINFO.TXT", lambda *parts: [f"data/{'/'.join(parts)}{end}" for end in (".WAV", ".WAV.wav")])


def timit_nltk(root):
    _timit(root, "spkrinfo.txt", lambda _, dialect, speaker, name: [f"{dialect}-{speaker}/{name}.wav".lower()])


def _commonvoice(root, header, ending, genders, accents):
    rows = {}
    for person, take in TAKES:
        name = f"clip_{person.number}_{take}"
        write_audio(root / "clips" / f"{name}.mp3")
        labels = [person.decade, genders[person.sex], accents[person.accent]]
        rows[person, take] = "\t".join([f"client{person.number}", name + ending, '"An open quote', *labels])
    write_lines(root / "validated.tsv", [header, *rows.values()])
    write_lines(root / "test.tsv", [header, *(row for (person, _), row in rows.items() if person.is_test)])


def commonvoice_old(root):
    header = "client_id\tpath\tsentence\tage\tgender\taccent"
    _commonvoice(root, header, "", {"m": "male", "f": "female"}, ["us", "indian"])


def commonvoice_new(root):
    header = "client_id\tpath\tsentence\tage\tgender\taccents"
    accents = ["Texan|United States English", "India and South Asia (India, Pakistan, Sri Lanka),Tamil"]
    _commonvoice(root / "cv-corpus/en", header, ".mp3", {"m": "male_masculine", "f": "female_feminine"}, accents)


def _voxceleb(root, name):
    for person, take in TAKES:
        write_audio(root / name(person, f"-video_{take:04}"))
    rows = [f"id{10001 + p.number}\tA.J._{p.number}\t{p.sex}\tUSA\t{'test' if p.is_test else 'dev'}" for p in PEOPLE]
    write_lines(root / "vox1_meta.csv", ["VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet", *rows])
    ages = [f"id{10001 + person.number},-video_{take:04},{person.age}.0" for person, take in TAKES]
    write_lines(root / "final_dataframe_extended.csv", ["VoxCeleb_ID,video_id,speaker_age", *ages])


def voxceleb1_new(root):
    _voxceleb(root, lambda person, video: f"vox1_dev_wav/wav/id{10001 + person.number}/{video}/00001.wav")


def voxceleb1_old(root):
    _voxceleb(root, lambda person, video: f"voxceleb1_wav/A.J._{person.number}/{video}_0000001.wav")


def _vctk(root, prefix, folder, endings):
    for (person, take), ending in itertools.product(TAKES, endings):
        write_audio(root / folder / f"p{225 + person.number}/p{225 + person.number}_{take:03}{ending}")
    accents = ["American", "NewZealand  English  (mic2 files unavailable)"]
    rows = [f"{prefix}{225 + p.number}  {p.age}  {p.sex.upper()}    {accents[p.accent]}" for p in PEOPLE]
    write_lines(root / "speaker-info.txt", ["ID  AGE  GENDER  ACCENTS  REGION  ", *rows])


def vctk_080(root):
    _vctk(root, "", "wav48", [".wav"])


def vctk_092(root):
    _vctk(root, "p", "wav48_silence_trimmed", ["_mic1.flac", "_mic2.flac"])


def nisp(root):
    ids = {p: f"{['Hin', 'Mal'][p.number // 10]}_{p.number % 10:04}" for p in PEOPLE}
    for person, take in TAKES:
        language = "Hin" if take == 1 else "Eng"
        write_audio(root / f"Hindi_master/{language}/RECS/1/{ids[person]}_{language}_{person.sex}_{take:04}.wav")
    header = "Speaker_ID Gender Mother_Tongue Height Shoulder_size Waist_size Weight Age Native_State Native_District"
    rows = [
        f"{ids[p]} {p.gender.title()} {['HINDI', 'malayam'][p.accent]} {150 + p.age} 40 NIL 6{p.number}.5 {p.age} A B"
        for p in PEOPLE
    ]
    write_lines(root / "total_spkrinfo.list", [header, *rows])
    write_lines(root / "train_spkrID", [f"{ids[p]}___TRN" for p in PEOPLE if not p.is_test])
    write_lines(root / "test_spkrID", [f"{ids[p]}___TST" for p in PEOPLE if p.is_test])


def gmu(root):
    rows = ["0,0,,synthesized1,synthesized,male,900,,FALSE,,,", '30,5,"a, b",absent,absent,male,901,chad,TRUE,,,']
    write_audio(root / "recordings/recordings/synthesized1.mp3")
    for p in PEOPLE:
        language = ["english", "ga'anda"][p.accent]
        write_audio(root / f"recordings/recordings/{language}{p.number}.mp3")
        sex = "famale" if p.number == 1 else p.gender
        rows.append(f'{p.age},0,"ohio, usa",{language}{p.number},{language},{sex},{p.number},usa,FALSE,,,')
    header = "age,age_onset,birthplace,filename,native_language,sex,speakerid,country,file_missing?,,,"
    write_lines(root / "speakers_all.csv", [header, *rows])


def kaldi(root, segments=False):
    for part, is_test in [("train", False), ("test", True)]:
        people = {f"{p.number:04}": p for p in PEOPLE if p.is_test == is_test}
        takes = {f"{speaker}{take}": (speaker, take) for speaker in people for take in range(CLIPS)}
        recordings = people if segments else takes
        for name in recordings:
            write_audio(root / f"WAVE/{name}.wav", seconds=0.2 * CLIPS if segments else 0.2)
        write_lines(root / part / "wav.scp", [f"{name}\tWAVE/{name}.wav" for name in recordings])
        write_lines(root / part / "utt2spk", [f"{name} {speaker}" for name, (speaker, _) in takes.items()])
        write_lines(root / part / "spk2gender", [f"{speaker} {p.sex}" for speaker, p in people.items()])
        write_lines(root / part / "spk2age", [f"{speaker} {p.age}" for speaker, p in people.items()])
        if segments:
            times = ["0 0.2", "0.2 0.4 A", "0.4 -1"]
            write_lines(root / part / "segments", [f"{name} {by} {times[take]}" for name, (by, take) in takes.items()])


def kaldi_segments(root):
    kaldi(root, segments=True)


def csv_table(root):
    rows = []
    for p, take in TAKES:
        write_audio(root / f"audio/{p.number}/{take}.wav")
        rows.append(f"audio/{p.number}/{take}.wav,s{p.number},{p.age},{p.sex},{['North', 'South'][p.accent]}")
    write_lines(root / "clips.csv", ["path,speaker,age,gender,accent", *rows])


# Each function's name begins with that of its reader.
LAYOUTS = [
    *(timit_upper, timit_lower, timit_kaggle, timit_nltk, commonvoice_old, commonvoice_new),
    *(voxceleb1_new, voxceleb1_old, vctk_080, vctk_092, nisp, gmu, kaldi, kaldi_segments, csv_table),
]


def reader_of(layout):
    return layout.__name__.split("_")[0]
