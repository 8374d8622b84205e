"""The processor that code is compiled for, and compiling for it through the cache."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from kaldi_dbn.backend.cache import cached


class Target(NamedTuple):
    """The sums of a tile, `rows` by `vectors` registers of `lanes` floats, stay in the registers."""

    cpu: str
    features: str
    lanes: int
    rows: int
    vectors: int

    @classmethod
    def of(cls, cpu: str, features: str) -> "Target":
        present = features.split(",")
        if "+avx512f" in present:
            return cls(cpu, features, 16, 8, 2)
        if "+avx" in present:
            return cls(cpu, features, 8, 4, 3)
        return cls(cpu, features, 4, 4 if "+sse2" in present else 8, 3)

    @property
    def cols(self) -> int:
        return self.vectors * self.lanes

    @property
    def has_pairs(self) -> bool:
        """Whether one instruction adds up two products of bf16 numbers."""
        return "+avx512bf16" in self.features


@cache
def host() -> Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return Target.of(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def compile_module(module: Any, target: Target, triple: str = "") -> bytes:
    """Return an object file. The loops are written as they should run, so a few passes do."""
    machine, parsed = _machine(target, triple), binding.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(parsed))


def load(target: Target, name: str, key: object, write: Callable[[], Any]) -> Callable[[str], int]:
    """Return a look-up of the addresses in the module that `write` gives. They hold for good."""
    binary = cached(f"{name}.o", (build_digest(), target, key), lambda: compile_module(write(), target))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    addresses: Callable[[str], int] = engine.get_function_address
    _engines.append(engine)
    return addresses


_engines: list[Any] = []


def _machine(target: Target, triple: str = "") -> Any:
    kind = binding.Target.from_triple(triple or binding.get_process_triple())
    return kind.create_target_machine(target.cpu, target.features, opt=3, jit=True)


@cache
def build_digest() -> tuple[int, str]:
    backend = Path(__file__).parent.parent
    sources = sorted([*backend.glob("*.py"), *backend.glob("native/*.py"), *backend.glob("numpy/*.py")])
    return zlib.crc32(b"".join(map(Path.read_bytes, sources))), llvmlite.__version__
