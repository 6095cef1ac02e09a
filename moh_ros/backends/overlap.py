"""Runs the first denoising step beside the prefix: an expert layer needs only the same layer's keys and values."""

from typing import Any

import torch
from torch import Tensor

from moh_ros.backends.replay import DeviceInputs
from moh_ros.model.ops import Linear, Mixture, Ops
from moh_ros.model.sampler import Sampler
from moh_ros.model.span import Span


class _Announcer:
    """Stands for `ops`, and records an event as each layer's keys and values are made."""

    def __init__(self, ops: Ops) -> None:
        self._ops = ops
        self.events: list[torch.cuda.Event] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def project(self, h: Tensor, qkv: Linear, span: Span) -> Tensor:
        projected = self._ops.project(h, qkv, span)
        self.events.append(torch.cuda.current_stream().record_event())
        return projected


class _AwaitedCache(list[Tensor]):
    """A cache whose first reader of each layer waits for that layer's event."""

    def __init__(self, layers: list[Tensor], events: list[torch.cuda.Event]) -> None:
        super().__init__(layers)
        self._pending = dict(enumerate(events))

    def __getitem__(self, layer: Any) -> Any:
        if layer in self._pending:
            torch.cuda.current_stream().wait_event(self._pending.pop(layer))
        return super().__getitem__(layer)


def overlapped(sampler: Sampler, inputs: DeviceInputs, side: torch.cuda.Stream) -> tuple[Mixture, Tensor]:
    """The same as `sampler(*inputs)`, with the expert on the stream `side`. Gives the prefix's cache too."""
    announcer = _Announcer(sampler.ops)
    prefix = sampler.backbone(announcer, inputs.pixels, inputs.text, inputs.text_length)
    side.wait_event(announcer.events[0])
    with torch.cuda.stream(side):
        awaited = prefix._replace(cache=_AwaitedCache(prefix.cache, announcer.events))
        mixture = sampler.actions(awaited, inputs.state, inputs.noise)
    cache = torch.cat(prefix.cache)  # While this stream would only wait for the expert.
    torch.cuda.current_stream().wait_stream(side)
    return mixture, cache
