"""The CUDA engine. Its kernels are in backend/cuda/kernels/ese.cu."""

from typing import TYPE_CHECKING

import numpy as np

from kaldi_dbn.backend.cuda.array import DeviceArray
from kaldi_dbn.backend.relay import DeviceList
from kaldi_dbn.ese.fixed_point import Shorts, sigmoid_table, tanh_table
from kaldi_dbn.ese.model import EseModel
from kaldi_dbn.ese.program import Block, Cells, Mapping, Product, compile_program
from kaldi_dbn.ese.teams import BANKS, LANES, SEGMENT_LENGTH, THREADS, Team, affine_team, lstm_team

if TYPE_CHECKING:
    from kaldi_dbn.backend.cuda.backend import CudaBackend
    from kaldi_dbn.backend.cuda.modules import Kernel

WARP = 32


class CudaEngine:
    def __init__(self, device: "CudaBackend", model: EseModel, num_channels: int) -> None:
        self._device, self._widths = device, model.widths
        self._schedule = _Schedule(device, num_channels)
        self._vectors = [DeviceList(device, np.int16) for _ in self._widths]
        self._layers: list[_LstmLayer | _AffineLayer | _MappingLayer] = []
        for step, width in zip(compile_program(model, SEGMENT_LENGTH), self._widths, strict=False):
            if isinstance(step, Cells):
                self._layers.append(_LstmLayer(device, step, width, self._schedule))
            elif isinstance(step, Product):
                self._layers.append(_AffineLayer(device, step, width))
            else:
                self._layers.append(_MappingLayer(device, step))

    def run(self, block: Block) -> Shorts:
        self.send(block)
        self.compute()
        outputs: Shorts = self._vectors[-1].fetch()().reshape(len(block.frames), -1).copy()
        return outputs

    def send(self, block: Block) -> None:
        self._schedule.send(block)
        self._vectors[0].send(block.frames.ravel())
        self._arrays = []
        for vector, width in zip(self._vectors, self._widths, strict=True):
            vector.resize(len(block.frames) * width)
            self._arrays.append(self._device.reshape(vector.array, len(block.frames), width, np.int16))

    def compute(self) -> None:
        """Queue the layers' work on the block that was sent last."""
        for layer, x, y in zip(self._layers, self._arrays, self._arrays[1:], strict=False):
            layer.launch(x, y)


class _Schedule:
    """Which frames of a block are each channel's, on the device."""

    def __init__(self, device: "CudaBackend", num_channels: int) -> None:
        self._device, self.num_teams = device, -(-num_channels // LANES)
        self._spans, self.starts_afresh = DeviceList(device, np.int32), DeviceList(device, np.int8)

    def send(self, block: Block) -> None:
        spans = np.zeros((self.num_teams * LANES, 2), np.int32)
        spans[: len(block.counts)] = np.transpose([block.counts.cumsum() - block.counts, block.counts])
        self._spans.send(spans.ravel())
        self.spans = self._device.reshape(self._spans.array, self.num_teams, 2 * LANES, np.int32)
        self.starts_afresh.send(block.starts_afresh.view(np.int8))


def _upload(device: "CudaBackend", product: Product) -> tuple[DeviceArray, DeviceArray]:
    """Return the entries in the kernels' order, and the rows."""
    segments = len(product.entries)
    arranged = device.zeros(segments + -segments % WARP, SEGMENT_LENGTH, np.int32)
    if segments:
        lines = device.upload(product.entries)
        device.launch(device.kernel("ese", "arrange"), -(-segments // (BANKS * WARP)), WARP, lines, arranged)
        device.synchronize(device.mark())  # before `lines` is freed
    return arranged, device.upload(product.rows)


class _LstmLayer:
    def __init__(self, device: "CudaBackend", lstm: Cells, input_dim: int, schedule: _Schedule) -> None:
        self._device, self._schedule = device, schedule
        self._team = lstm_team(device.card, lstm, input_dim, schedule.num_teams)
        products = [_upload(device, each) for each in (lstm.from_input, lstm.from_output, lstm.projection)]
        tables = map(device.upload, (lstm.peepholes, sigmoid_table()[None], tanh_table()[None]))
        self._lstm = *products, *tables, lstm.limit
        cells, outputs = len(lstm.peepholes), len(lstm.projection.rows)
        self._cells = device.zeros(schedule.num_teams, LANES * cells, np.int32)
        self._mail = device.zeros(schedule.num_teams, LANES * (cells + outputs), np.int32)

    def launch(self, x: DeviceArray, y: DeviceArray) -> None:
        device, schedule, size = self._device, self._schedule, self._team.size
        kernel, at_once = _kernel(device, "run_lstm", self._team), device.card.multiprocessors // size
        for first in range(0, schedule.num_teams, at_once):
            teams = slice(first, first + at_once)
            cells, mail, spans = self._cells[teams], self._mail[teams], schedule.spans[teams]
            arguments = self._lstm, cells, mail, spans, schedule.starts_afresh.array, x, y, size
            device.launch(kernel, len(spans) * size, THREADS, *arguments, together=True)


class _AffineLayer:
    def __init__(self, device: "CudaBackend", product: Product, input_dim: int) -> None:
        self._device, self._product = device, _upload(device, product)
        self._team = affine_team(device.card, product, input_dim)

    def launch(self, x: DeviceArray, y: DeviceArray) -> None:
        device, size = self._device, self._team.size
        blocks = device.card.multiprocessors // size * size
        device.launch(_kernel(device, "run_affine", self._team), blocks, THREADS, self._product, x, y, size)


class _MappingLayer:
    def __init__(self, device: "CudaBackend", mapping: Mapping) -> None:
        self._device, self._outputs = device, device.upload(mapping.outputs[None])

    def launch(self, x: DeviceArray, y: DeviceArray) -> None:
        kernel = self._device.kernel("ese", "run_mapping")
        self._device.launch(kernel, 2 * self._device.card.multiprocessors, THREADS, self._outputs, x, y)


def _kernel(device: "CudaBackend", name: str, team: Team) -> "Kernel":
    """All layers share one function, so its limit on shared memory is the card's."""
    return device.kernel("ese", name, device.card.shared_bytes)._replace(shared_bytes=team.shared_bytes)
