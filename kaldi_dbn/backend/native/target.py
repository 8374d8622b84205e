"""The processor that code is compiled for, and compiling for it through the cache."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from kaldi_dbn.backend.cache import cached, checksum_of_sources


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
    return Target.of(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())


def compile_module(module: Any, target: Target, tag: str = "", triple: str = "") -> bytes:
    """Return an object file whose functions' names end in `tag`. Loops are left as they were written."""
    machine, parsed = _machine(target, triple), binding.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    for function in parsed.functions:
        if not function.is_declaration:
            function.name += tag
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(parsed))


def load(target: Target, name: str, key: object, write: Callable[[], Any], *functions: str) -> list[int]:
    """Return the addresses of functions in the module that `write` gives. They hold for good."""
    key = _build_digest(), target, name, key
    tag = hashlib.sha256(repr(key).encode()).hexdigest()  # All modules share one table of names.
    binary = cached(f"{name}.o", key, lambda: compile_module(write(), target, tag))
    _engine.add_object_file(binding.ObjectFileRef.from_data(binary))
    addresses = [_engine.get_function_address(function + tag) for function in functions]
    _engine.finalize_object()
    return addresses


def _machine(target: Target, triple: str = "") -> Any:
    kind = binding.Target.from_triple(triple or binding.get_process_triple())
    return kind.create_target_machine(target.cpu, target.features, opt=3, jit=True)


@cache
def _build_digest() -> tuple[int, str]:
    backend = Path(__file__).parent.parent
    return checksum_of_sources(backend, backend / "native", backend / "numpy"), llvmlite.__version__


binding.initialize_native_target()
binding.initialize_native_asmprinter()
_engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(host()))
