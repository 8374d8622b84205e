"""Finds the utterances of the TIMIT disc, or of NLTK's sample of it, and splits them by speaker."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kaldi_dbn.errors import KaldiError

DEV_SPEAKERS = tuple(
    """fadg0 faks0 fcal1 fcmh0 fdac1 fdms0 fdrw0 fedw0 fgjd0 fjem0 fjmg0 fjsj0 fkms0 fmah0 fmml0 fnmr0 frew0
    fsem0 majc0 mbdg0 mbns0 mbwm0 mcsh0 mdlf0 mdls0 mdvc0 mers0 mgjf0 mglb0 mgwt0 mjar0 mjfc0 mjsw0 mmdb1
    mmdm2 mmjr0 mmwh0 mpdf0 mrcs0 mreb0 mrjm4 mrjr0 mroa0 mrtk0 mrws1 mtaa0 mtdt0 mteb0 mthc0
    mwjg0""".split()  # noqa: SIM905
)
CORE_TEST_SPEAKERS = tuple(
    """fdhc0 felc0 fjlm0 fmgd0 fmld0 fnlp0 fpas0 fpkt0 mbpm0 mcmj0 mdab0 mgrt0 mjdh0 mjln0 mjmp0 mklt0 mlll0
    mlnt0 mnjm0 mpam0 mtas1 mtls0 mwbt0 mwew0""".split()  # noqa: SIM905
)
DISC_UTTERANCES = {"train": 3696, "dev": 400, "test": 192}

# Every speaker reads the two SA sentences, so they would leak from training into the test.
_SENTENCE_FILE = r"s[ix]\d+\.(wav|phn)"
_SPEAKER = r"[fm][a-z]{3}\d"


@dataclass(frozen=True)
class Utterance:
    key: str
    audio: Path
    labels: Path


type Speakers = dict[str, list[Utterance]]


def find_sets(root: Path) -> dict[str, Speakers]:
    """Return the speakers of `train`, `dev` and `test`, named in lower case whatever the disc's case."""
    while nested := _entries(root, "timit"):
        root = nested["timit"]
    parts = _entries(root, "train|test")
    if len(parts) == 2:
        sets = _split_disc(_disc_speakers(parts["train"]), _disc_speakers(parts["test"]))
    elif folders := _entries(root, rf"dr\d-{_SPEAKER}"):
        sets = _split_sample(_speakers({name.partition("-")[2]: path for name, path in folders.items()}))
    else:
        raise KaldiError(
            f"{root} is neither the TIMIT disc (folders TRAIN and TEST) "
            "nor NLTK's sample of it (folders such as dr1-fvmh0)"
        )
    for name, needed in {"train": 2, "dev": 1, "test": 1}.items():
        if len(sets[name]) < needed:
            raise KaldiError(f"{root} has {len(sets[name])} speakers of the {name} set, and needs {needed}")
    return sets


def utterances_of(speakers: Speakers) -> list[Utterance]:
    return [utterance for utterances in speakers.values() for utterance in utterances]


def held_out_speakers(train: Speakers) -> Speakers:
    """Return the tenth of the training speakers that decides when fine-tuning stops."""
    return _subset(train, list(train)[::-10])


def _split_disc(train: Speakers, test: Speakers) -> dict[str, Speakers]:
    return {"train": train, "dev": _subset(test, DEV_SPEAKERS), "test": _subset(test, CORE_TEST_SPEAKERS)}


def _split_sample(speakers: Speakers) -> dict[str, Speakers]:
    """The sample has training speakers only. Names start with the sex, so a stride takes both."""
    names = list(speakers)
    dev, test = names[3::6], names[::6]
    return {
        "train": _subset(speakers, set(names).difference(dev, test)),
        "dev": _subset(speakers, dev),
        "test": _subset(speakers, test),
    }


def _subset(speakers: Speakers, names: Collection[str]) -> Speakers:
    return {name: utterances for name, utterances in speakers.items() if name in names}


def _disc_speakers(part: Path) -> Speakers:
    regions = _entries(part, r"dr\d").values()
    return _speakers({name: path for region in regions for name, path in _entries(region, _SPEAKER).items()})


def _speakers(folders: dict[str, Path]) -> Speakers:
    return {name: _utterances(name, folders[name]) for name in sorted(folders)}


def _utterances(speaker: str, folder: Path) -> list[Utterance]:
    files = _entries(folder, _SENTENCE_FILE)
    if not files:
        raise KaldiError(f"{folder} holds no SI or SX sentence")
    utterances = []
    for sentence in sorted({name.partition(".")[0] for name in files}):
        try:
            audio, labels = files[f"{sentence}.wav"], files[f"{sentence}.phn"]
        except KeyError as missing:
            raise KaldiError(f"{folder} lacks {missing.args[0]}") from None
        utterances.append(Utterance(f"{speaker}_{sentence}", audio, labels))
    return utterances


def _entries(folder: Path, pattern: str) -> dict[str, Path]:
    """Return the entries whose name, in lower case, matches the pattern; by that name."""
    paths = sorted(folder.iterdir())
    return {path.name.lower(): path for path in paths if re.fullmatch(pattern, path.name.lower())}
