"""Feeds a GPU without stalling it, and replays the step as one CUDA graph."""

import collections
from collections.abc import Callable

import torch
from torch import Tensor

Batch = dict[str, Tensor]
Step = Callable[[Batch], None]
_WARM_UP_STEPS = 3
_STEPS_AHEAD = 3


class GpuRunner:
    """Calls `step` on host batches of fixed shapes, on the current GPU.

    The upload overlaps the step before. `step` is not kept: its owner would be in a cycle, and the
    collector might then free this graph while another is being captured.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, capture: bool) -> None:
        self._optimizer, self._capture = optimizer, capture
        self._upload_stream, self._capture_stream = torch.cuda.Stream(), torch.cuda.Stream()
        self._in_flight: collections.deque[torch.cuda.Event] = collections.deque()
        self._calls = 0
        self._inputs: Batch = {}
        self._rates = [torch.zeros((), device="cuda") for _ in optimizer.param_groups]
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Step, host_batch: Batch) -> None:
        main = torch.cuda.current_stream()
        with torch.cuda.stream(self._upload_stream):
            batch = {key: value.cuda(non_blocking=True) for key, value in host_batch.items()}
        main.wait_stream(self._upload_stream)
        for value in batch.values():
            value.record_stream(main)

        if not self._capture:
            step(batch)
        elif self._calls < _WARM_UP_STEPS:
            # Real steps, which also compile, pick kernels and make the optimizer's state.
            self._capture_stream.wait_stream(main)
            with torch.cuda.stream(self._capture_stream):
                step(batch)
            main.wait_stream(self._capture_stream)
        else:
            self._replay(step, batch)
        self._calls += 1

        self._upload_stream.synchronize()  # The loader may now reuse its buffers.
        self._in_flight.append(main.record_event())
        if len(self._in_flight) > _STEPS_AHEAD:
            self._in_flight.popleft().synchronize()

    def _replay(self, step: Step, batch: Batch) -> None:
        if self._graph is None:
            self._inputs = {key: torch.empty_like(value) for key, value in batch.items()}
            self._graph = self._record(step)
        for key, value in batch.items():
            self._inputs[key].copy_(value)
        for rate, group in zip(self._rates, self._optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        self._graph.replay()

    def _record(self, step: Step) -> torch.cuda.CUDAGraph:
        groups = self._optimizer.param_groups
        # The graph would keep a float rate for good; a tensor it reads at each replay.
        self._optimizer.param_groups = [
            group | {"lr": rate, "capturable": True}
            for group, rate in zip(groups, self._rates, strict=True)
        ]
        self._optimizer.zero_grad()
        graph = torch.cuda.CUDAGraph()
        try:
            # thread_local: the loader's thread may pin memory meanwhile.
            with torch.cuda.graph(
                graph, stream=self._capture_stream, capture_error_mode="thread_local"
            ):
                step(self._inputs)
        finally:
            self._optimizer.param_groups = groups
        return graph
