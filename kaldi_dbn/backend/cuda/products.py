"""Matrix products, with the epilogues and updates that are fused to them."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from kaldi_dbn.backend.cuda.arguments import MATRIX, form_of
from kaldi_dbn.backend.cuda.array import DeviceArray
from kaldi_dbn.backend.cuda.device import CudaDevice
from kaldi_dbn.backend.cuda.tensor_map import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, tensor_map
from kaldi_dbn.backend.cuda.tiling import Layout, choose_tiling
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
        self._note_outputs([array.owner for array in (out, samples) if isinstance(array, DeviceArray)])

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
        self._product("update", products, constants, extra_blocks, matrix, first, second)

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
        constants |= tiling.constants(self.card, layout)
        kernel = self.kernel(name, name, tiling.shared_bytes, PRODUCTS=len(products), **constants)
        kernel = kernel._replace(cluster=tiling.splits)
        maps = bytes(TENSOR_MAP_BYTES * len(operands))
        if layout.is_copied_in_bulk(self.card):
            maps = b"".join(map(tensor_map, operands, cycle(tiling.boxes(layout))))
        padding = bytes(-MATRIX.size * len(operands) % TENSOR_MAP_ALIGNMENT)
        blocks = extra_blocks + tiling.blocks(rows, cols)
        self.launch(kernel, blocks, tiling.threads, maps, *operands, padding, *arguments)
