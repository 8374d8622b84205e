"""TIMIT's 61 phones, their HMM states, and the 39 classes that are scored."""

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.inputs import encode
from kaldi_dbn.io.streams import open_output, read_lines

PHONES = tuple(
    """aa ae ah ao aw ax ax-h axr ay b bcl ch d dcl dh dx eh el em en eng epi er ey f g gcl h# hh hv ih ix iy
    jh k kcl l m n ng nx ow oy p pau pcl q r s sh t tcl th uh uw ux v w y z zh""".split()  # noqa: SIM905
)
PHONE_IDS = {phone: number for number, phone in enumerate(PHONES)}

# Target 3p + s is state s of phone p. States run left to right, and none can be skipped.
STATES_PER_PHONE = 3
NUM_STATES = STATES_PER_PHONE * len(PHONES)

type Transcripts = dict[str, list[int]]

_FOLDED_INTO = {
    "aa": "ao",
    "ah": "ax ax-h",
    "er": "axr",
    "hh": "hv",
    "ih": "ix",
    "l": "el",
    "m": "em",
    "n": "en nx",
    "ng": "eng",
    "sh": "zh",
    "sil": "bcl dcl gcl pcl tcl kcl epi pau h#",
    "uw": "ux",
}
_CLASS_OF = {phone: name for name, phones in _FOLDED_INTO.items() for phone in phones.split()}


def scoring_classes(phones: list[int]) -> list[str]:
    """Fold phones into the 39 classes. The glottal stop has none, and is dropped."""
    names = (PHONES[phone] for phone in phones)
    return [_CLASS_OF.get(name, name) for name in names if name != "q"]


def phone_id(name: str, where: str) -> int:
    if name.lower() not in PHONE_IDS:
        raise KaldiError(f"{where}: {name!r} is not one of TIMIT's 61 phones")
    return PHONE_IDS[name.lower()]


def read_transcripts(rxfilename: str) -> Transcripts:
    """Read lines of an utterance id and its phones."""
    transcripts: Transcripts = {}
    for number, line in read_lines(rxfilename):
        key, *names = line.split()
        where = f"{rxfilename}, line {number}"
        if key in transcripts:
            raise KaldiError(f"{where}: utterance {key} is listed twice")
        transcripts[key] = [phone_id(name, where) for name in names]
    if not transcripts:
        raise KaldiError(f"{rxfilename} holds no transcript")
    return transcripts


def write_transcripts(wxfilename: str, transcripts: Transcripts) -> None:
    with open_output(wxfilename) as output:
        for key, phones in transcripts.items():
            output.write(encode(" ".join([key, *(PHONES[phone] for phone in phones)]) + "\n"))
