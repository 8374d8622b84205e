"""`make bench`: the tools beside Kaldi and the steps beside PyTorch, for docs/performance.md."""

import compileall
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

import click

BENCH = Path(__file__).resolve().parent


@click.command()
@click.option("--kaldi", envvar="KALDI_BIN", help="Kaldi's OpenBLAS build. Without it, no CPU is timed.")
@click.option("--gpu-kaldi", envvar="KALDI_CUDA_BIN", help="Its CUDA build. Without it, no GPU is timed.")
@click.option(
    "--out", type=click.File("w"), default="bench/results.md", help="Gets a copy of what is printed."
)
def main(kaldi: str | None, gpu_kaldi: str | None, out: TextIO) -> None:
    """Run the benchmarks one after the other."""
    if not (kaldi or gpu_kaldi):
        raise click.UsageError("Set KALDI_BIN, KALDI_CUDA_BIN or both")
    if gpu_kaldi and not find_spec("torch"):
        raise click.ClickException("The steps are timed beside PyTorch: pip install torch")
    compileall.compile_dir(BENCH.parent / "kaldi_dbn", quiet=1)  # as an installation does
    on_cpu, on_gpu = [f"--kaldi={kaldi}", "--use-gpu=no", "--scale=0.05"], [f"--kaldi={gpu_kaldi}"]
    sections = {}
    if gpu_kaldi:
        sections |= {
            "Whole processes on the GPU": ["race.py", *on_gpu],
            "Steps on the GPU": ["steps.py"],
            "Recurrent networks": ["recurrent.py", *on_gpu, "--scale=0.02", "step", "small"],
            "Components": ["components.py", *on_gpu, "--scale=0.2"],
            "The TIMIT recipe": ["recipe.py", *on_gpu],
            "An empty kernel cache": ["cold_start.py", *on_gpu, "--scale=0.01"],
            "Random shapes and options": ["variety.py", *on_gpu],
        }
    if kaldi:
        sections |= {
            "Whole processes on the CPU": ["race.py", *on_cpu],
            "Small tools and tables": ["host.py", *on_cpu],
        }

    def show(text: str) -> None:
        for file in sys.stdout, out:
            print(text, end="", file=file, flush=True)

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    show(f"# {len(os.sched_getaffinity(0))} cores {''.join(processor)}\n")
    for title, (script, *options) in sections.items():
        show(f"\n## {title}\n")
        with subprocess.Popen(
            [sys.executable, BENCH / script, *options], stdout=subprocess.PIPE, text=True
        ) as run:
            for line in run.stdout or ():
                show(line)
        if run.returncode:
            raise click.ClickException(f"{script} failed")


if __name__ == "__main__":
    main()
