"""The training steps of `steps.py` at PyTorch's best: bf16 products, torch.compile, and a CUDA graph.

Unlike ours, they find their minibatch ready on the device.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from typing import Any

type Step = Callable[[], None]
REPLAYS = 200


def peer_microseconds(shapes: Sequence[tuple[tuple[int, ...], int]]) -> list[float]:
    """Compile the steps side by side, then time them one at a time."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(shapes), context) as pool:
        turns = manager.Barrier(len(shapes)), manager.Lock()
        jobs = [pool.submit(_time_step, *shape, *turns) for shape in shapes]
        return [job.result() for job in jobs]


def record(step: Step) -> Any:
    """Warm a step up, and return it as a graph."""
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph


def replay_microseconds(graph: Any) -> float:
    import torch

    stamps = [time.perf_counter()]
    for _ in range(5):
        for _ in range(REPLAYS):
            graph.replay()
        torch.cuda.synchronize()
        stamps.append(time.perf_counter())
    return statistics.median(end - start for start, end in pairwise(stamps)) * 1e6 / REPLAYS


def _time_step(widths: tuple[int, ...], minibatch: int, all_compiled: Any, turn: Any) -> float:
    try:
        step = (_rbm_step if len(widths) == 2 else _dnn_step)(widths, minibatch)
        graph = record(step)
    finally:
        all_compiled.wait()
    with turn:
        return replay_microseconds(graph)


def _rbm_step(widths: tuple[int, ...], minibatch: int) -> Step:
    import torch

    visible, hidden = widths
    masters = [0.01 * torch.randn(size, device="cuda") for size in [(hidden, visible), visible, hidden]]
    velocities = [*map(torch.zeros_like, masters)]
    frames, loss = torch.randn(minibatch, visible, device="cuda"), torch.zeros((), device="cuda")

    @torch.compile
    def step() -> None:
        data, weights, visible_bias, hidden_bias = (each.bfloat16() for each in (frames, *masters))
        data_hidden = torch.nn.functional.linear(data, weights, hidden_bias).sigmoid()
        model = torch.addmm(visible_bias, (data_hidden > torch.rand_like(data_hidden)).bfloat16(), weights)
        model = model if visible == 440 else model.sigmoid()
        model_hidden = torch.nn.functional.linear(model, weights, hidden_bias).sigmoid()
        statistic = torch.cat([data_hidden, -model_hidden]).T @ torch.cat([data, model])
        gradients = statistic, (data - model).sum(0), (data_hidden - model_hidden).sum(0)
        for master, velocity, gradient in zip(masters, velocities, gradients, strict=True):
            velocity.copy_(0.9 * velocity + 1e-3 / minibatch * gradient.float() - 2e-7 * master)
            master.add_(velocity)
        loss.add_((data - model).float().square().sum())

    return step


def _dnn_step(widths: tuple[int, ...], minibatch: int) -> Step:
    import torch
    from torch import nn

    layers = [part for shape in pairwise(widths) for part in (nn.Linear(*shape), nn.Sigmoid())]
    network = nn.Sequential(*layers[:-1]).cuda()
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, fused=True)
    frames = torch.randn(minibatch, widths[0], device="cuda")
    labels = torch.randint(widths[-1], (minibatch,), device="cuda")

    @torch.compile
    @torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
    def loss() -> torch.Tensor:
        return nn.functional.cross_entropy(network(frames), labels, reduction="sum")

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step
