"""A small made-up corpus in the TIMIT disc's layout, for trying the recipe without the real one.

Each phone is three resonances over a buzz or a hiss. Speakers differ in pitch and vocal tract, every token
misses its target a little, and neighbours blend, so a recogniser learns much but not everything.
"""

from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kaldi_dbn.asr.corpus import CORE_TEST_SPEAKERS, DEV_SPEAKERS
from kaldi_dbn.asr.features import FRAME_SHIFT, SAMPLE_RATE
from kaldi_dbn.asr.phones import PHONE_IDS, PHONES

_SEED = 1993
_TRAIN_SPEAKERS = [f"{sex}syn{number}" for sex in "fm" for number in range(8)]
_TEST_SPEAKERS = [*DEV_SPEAKERS[::16], *CORE_TEST_SPEAKERS[::6]]
_SENTENCES = ["sa1", "si1", "si2", "si3", "sx1", "sx2", "sx3", "sx4", "sx5"]
_SILENCE = PHONE_IDS["h#"]

# A sound is three resonances in log Hz, the buzz's share of the source, and a loudness.
_LOWEST_SOUND = [np.log(250), np.log(900), np.log(2500), 0, 0.3]
_HIGHEST_SOUND = [np.log(900), np.log(2500), np.log(6500), 1, 1]
_TOKEN_SCATTER = 0.07
_RESONANCE_WIDTH = 0.1

type Floats = NDArray[np.float64]


def write_corpus(root: Path, fewest_phones: int = 15) -> None:
    random = np.random.default_rng(_SEED)
    sounds = random.uniform(_LOWEST_SOUND, _HIGHEST_SOUND, (len(PHONES), len(_LOWEST_SOUND)))
    sounds[_SILENCE, -1] = 0
    successors = random.dirichlet(np.full(len(PHONES), 0.3), len(PHONES))
    for part, speakers in {"TRAIN": _TRAIN_SPEAKERS, "TEST": _TEST_SPEAKERS}.items():
        for speaker in speakers:
            folder = root / part / "DR1" / speaker.upper()
            folder.mkdir(parents=True, exist_ok=True)
            pitch = random.uniform(0.85, 1.15) * (200 if speaker.startswith("f") else 120)
            voice = sounds + random.normal(0, 0.03) * np.array([1, 1, 1, 0, 0])
            for sentence in _SENTENCES:
                phones = _draw_phones(successors, fewest_phones, random)
                durations = random.integers(5, 12, len(phones))
                samples = _speak(_glide(voice[phones], durations, random), pitch, random)
                _write_utterance(folder / sentence.upper(), samples, phones, durations * FRAME_SHIFT)


def _draw_phones(successors: Floats, fewest: int, random: np.random.Generator) -> list[int]:
    phones = [_SILENCE]
    for _ in range(random.integers(fewest, 2 * fewest)):
        phones.append(random.choice(len(PHONES), p=successors[phones[-1]]))
    return [*phones, _SILENCE]


def _glide(targets: Floats, durations: NDArray[np.int64], random: np.random.Generator) -> Floats:
    """Return a sound per frame, moving from one phone's target to the next."""
    tokens = targets + random.normal(0, _TOKEN_SCATTER, targets.shape)
    steps = np.pad(np.repeat(tokens, durations, axis=0), [(1, 1), (0, 0)], mode="edge")
    sounds: Floats = sliding_window_view(steps, 3, axis=0).mean(axis=-1)
    return sounds


def _speak(sounds: Floats, pitch: float, random: np.random.Generator) -> NDArray[np.int16]:
    """Filter the source in half-overlapping windows, one per frame, and add them up."""
    resonances, buzz_share, loudness = sounds[:, :3], sounds[:, 3:4], sounds[:, 4:]
    width = 2 * FRAME_SHIFT
    length = (len(sounds) + 1) * FRAME_SHIFT
    period = round(SAMPLE_RATE / pitch)
    sources = np.stack([np.sqrt(period) * (np.arange(length) % period == 0), random.normal(size=length)])
    buzz, hiss = sliding_window_view(sources, width, axis=1)[:, ::FRAME_SHIFT] * np.hanning(width)

    log_hertz = np.log1p(np.fft.rfftfreq(width, 1 / SAMPLE_RATE))
    gain = np.exp(-0.5 * ((log_hertz - resonances[..., np.newaxis]) / _RESONANCE_WIDTH) ** 2).sum(axis=1)
    windows = np.fft.irfft(np.fft.rfft(buzz_share * buzz + (1 - buzz_share) * hiss) * gain * loudness)
    first_halves, second_halves = np.split(windows, 2, axis=1)
    speech = (first_halves + np.roll(second_halves, 1, axis=0)).ravel()
    samples: NDArray[np.int16] = (2000 * speech + random.normal(0, 60, len(speech))).astype(np.int16)
    return samples


def _write_utterance(
    stem: Path, samples: NDArray[np.int16], phones: list[int], lengths: NDArray[np.int64]
) -> None:
    with stem.with_suffix(".WAV").open("wb") as audio:
        soundfile.write(audio, samples, SAMPLE_RATE, format="NIST", subtype="PCM_16")
    segments = zip(np.cumsum(lengths), lengths, phones, strict=True)
    lines = [f"{end - length} {end} {PHONES[phone]}\n" for end, length, phone in segments]
    stem.with_suffix(".PHN").write_text("".join(lines))
