"""The options that say where and how a network is computed, shared by the tools that run one."""

from functools import wraps
from typing import TYPE_CHECKING, Any

from kaldi_dbn.backend.choose import USE_GPU_CHOICES, start_backend
from kaldi_dbn.cli.tool import Command, Declaration, option
from kaldi_dbn.errors import KaldiError
from kaldi_dbn.weights.placement import MOST_STREAMS, Slicing, parse_memory

if TYPE_CHECKING:
    from kaldi_dbn.weights.store import WeightStore


class DeviceChoice:
    """A device that is starting up while the tool opens its pipes and reads its models."""

    def __init__(self, use_gpu: str, precision: str, slicing: Slicing) -> None:
        self._finish_opening = start_backend(use_gpu)
        self._precision, self._slicing = precision, slicing

    def open(self, seed: int = 0, exact_by_default: bool = False, keeps_zeros: bool = False) -> "WeightStore":
        from kaldi_dbn.backend.bf16 import BF16, FP32
        from kaldi_dbn.weights.store import WeightStore

        ops = self._finish_opening()
        automatic = FP32 if exact_by_default else ops.fastest_operand
        operand = {"auto": automatic, "fp32": FP32, "bf16": BF16}[self._precision]
        if operand == BF16 and not ops.has_bf16:
            raise KaldiError(f"--precision=bf16 needs compute capability 8.0, which {ops.name} lacks")
        return WeightStore(ops, operand, seed, self._slicing, keeps_zeros)


def use_gpu_option(default: str) -> Declaration:
    return option("--use-gpu", default, "Whether to compute on a GPU.", choices=USE_GPU_CHOICES)


def device_options(use_gpu: str) -> Declaration:
    """Declare the options, and pass them to the command as one `DeviceChoice` named `device`."""

    def declare(command: Command) -> Command:
        @use_gpu_option(use_gpu)
        @option("--precision", "auto", "Type of the operands of products.", choices=("auto", "fp32", "bf16"))
        @option("--weight-memory", "", "Most device memory for weights and momentum: 1/4, or 512M.")
        @option("--slice-size", 0, "Rows of a matrix that move at once; 0 chooses.", minimum=0)
        @option("--num-cuda-streams", 0, "Slices in flight at once; 0 chooses.", minimum=0)
        @wraps(command)
        def with_device(
            use_gpu: str,
            precision: str,
            weight_memory: str,
            slice_size: int,
            num_cuda_streams: int,
            **others: Any,
        ) -> None:
            if num_cuda_streams > MOST_STREAMS:
                raise KaldiError(f"--num-cuda-streams={num_cuda_streams} is past the limit of {MOST_STREAMS}")
            slicing = Slicing(parse_memory(weight_memory), slice_size, num_cuda_streams)
            command(device=DeviceChoice(use_gpu, precision, slicing), **others)

        return with_device

    return declare
