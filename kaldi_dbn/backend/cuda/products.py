"""Matrix products, with the epilogues and updates that are fused to them."""

from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

from kaldi_dbn.backend.cuda.arguments import MATRIX, form_of
from kaldi_dbn.backend.cuda.array import DeviceArray
from kaldi_dbn.backend.cuda.device import CudaDevice
from kaldi_dbn.backend.cuda.modules import Kernel, find_kernel
from kaldi_dbn.backend.cuda.tensor_map import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, tensor_map
from kaldi_dbn.backend.cuda.tiling import Card, Layout, Tiling, choose_tiling
from kaldi_dbn.backend.operands import (
    PLAIN,
    Array,
    Epilogue,
    MatrixUpdate,
    Product,
    VectorUpdate,
)

VECTOR_COLUMNS = 32  # VectorUpdate::COLUMNS


def vector_blocks(vector: VectorUpdate) -> int:
    return -(-int(vector.plus.shape[1]) // VECTOR_COLUMNS)


def _owners(*arrays: Array) -> list[object]:
    return [array.owner for array in arrays if isinstance(array, DeviceArray)]


class CudaProducts(CudaDevice):
    _may_split_depth = True

    def make_rows_independent(self) -> bool:
        self._may_split_depth = False
        return True

    def multiply(self, a: DeviceArray, b: DeviceArray, out: Array, epilogue: Epilogue = PLAIN) -> None:
        samples, is_gaussian, _ = epilogue.sampling
        arrays = {"OUT": out, "SAMPLES": samples, "SLOPE_AT": epilogue.slope_at}
        arrays |= {"SCALE": epilogue.scale, "BIAS": epilogue.bias, "ADDEND": epilogue.addend}
        constants = {name: form_of(array) for name, array in arrays.items()}
        constants |= {"ACTIVATION": epilogue.activation, "IS_GAUSSIAN": is_gaussian}
        self._product("multiply", [Product(a, b)], constants, 0, out, epilogue, self._is_ready_early(b))
        self._note_outputs(_owners(out, samples))

    def update(
        self, matrix: MatrixUpdate, plus: Product, minus: Product | None, biases: Sequence[VectorUpdate]
    ) -> None:
        first, second, *_ = *biases, VectorUpdate(), VectorUpdate()
        products, extra_blocks = [minus, plus] if minus else [plus], sum(map(vector_blocks, biases))
        constants = {
            "KEEPS_ZEROS": matrix.keeps_zeros,
            "VELOCITY": form_of(matrix.parameter.velocity),
            # The form of an unaligned array is the lower one, and serves an aligned array too.
            "PLUS": min((form_of(bias.plus) for bias in biases), default=0),
            "MINUS": min((form_of(bias.minus) for bias in biases), default=0),
        }
        is_ready = all(self._is_ready_early(plane) for plane in matrix.parameter if plane is not None)
        self._product("update", products, constants, extra_blocks, matrix, first, second, is_ready)
        self._note_outputs(_owners(*matrix.parameter, *first.parameter, *second.parameter))

    def _product(
        self,
        name: str,
        products: list[Product],
        constants: dict[str, int],
        extra_blocks: int,
        *arguments: Any,
    ) -> None:
        (a, b), operands = products[0], [operand for product in products for operand in product]
        assert a.dtype == b.dtype and a.shape[1] == b.shape[0], "the operands do not match"
        aligned = all(form_of(operand) % 2 for operand in operands)
        layout = Layout(a.dtype.itemsize, a.transposed, not b.transposed, aligned)
        rows, cols = len(a), b.shape[1]
        tiling = choose_tiling(self.card, layout, rows, cols, self._may_split_depth, a.shape[1])
        kernel, boxes = _specialise(
            self._architecture, self.card, name, tiling, layout, PRODUCTS=len(products), **constants
        )
        maps = b"".join(map(tensor_map, operands, cycle(boxes))) or bytes(TENSOR_MAP_BYTES * len(operands))
        padding = bytes(-MATRIX.size * len(operands) % TENSOR_MAP_ALIGNMENT)
        blocks = extra_blocks + tiling.blocks(rows, cols)
        self.launch(kernel, blocks, tiling.threads, maps, *operands, padding, *arguments)


@cache
def _specialise(
    architecture: int, card: Card, name: str, tiling: Tiling, layout: Layout, **constants: int
) -> tuple[Kernel, list[tuple[int, int]]]:
    """Return the kernel, and the boxes of its operands if it copies them in bulk."""
    constants |= tiling.constants(card, layout)
    kernel = find_kernel(architecture, card.generation, name, name, tiling.shared_bytes, **constants)
    boxes = tiling.boxes(layout) if layout.is_copied_in_bulk(card) else []
    return kernel._replace(cluster=tiling.splits), boxes
