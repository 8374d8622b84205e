"""Fuzz a parser with atheris (`pip install atheris`), for a time counted on the CPU:

    python tests/fuzz/fuzz.py tables|posteriors|models|prototypes|ese FOLDER SECONDS

FOLDER keeps the corpus between runs, and any input that fails.
"""

import os
import sys
import time
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kaldi_dbn"]):
    from fuzz_targets import TARGETS, confined

    from kaldi_dbn.nnet.markers import component_class

    component_class("<Sigmoid>")  # imports every component


def forbid_commands(event, _arguments):
    if event == "subprocess.Popen":
        raise AssertionError("an input got past the confinement")


def main(name, folder, seconds):
    def run(data):
        TARGETS[name].check(data)
        if time.process_time() > float(seconds):
            print(f"{name}: no failure in {seconds} s of CPU time", flush=True)
            os._exit(0)

    sys.addaudithook(forbid_commands)
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    with confined():
        for number, seed in enumerate(TARGETS[name].seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
        # Under atheris, and only there, the posteriors' target grows by 9 MB a second: give it short runs.
        limits = "-max_len=1024", "-rss_limit_mb=4096", "-timeout=60"
        atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", *limits], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
