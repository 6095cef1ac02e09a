"""One optimiser step, on one device or across processes."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from accelerate import PartialState
from torch import Tensor, nn

from moh_ros.model.layers import Layer
from moh_ros.model.loss import Loss, LossOptions
from moh_ros.model.model import MohModel
from moh_ros.training.muon import Muon, is_hidden
from moh_ros.training.settings import Recipe, TrainingSettings

_CLIP_NORM = 1.0
_UNDECAYED = ("gains", "shifts", "embedding")


class Trainer:
    """Trains those weights of `model` that require gradients. A step never waits for the GPU.

    `graph` says that every batch has the same shapes, so the forward and backward pass may replay as a CUDA graph.
    """

    def __init__(
        self, model: MohModel, recipe: Recipe, settings: TrainingSettings, state: PartialState, bf16: bool, graph: bool
    ) -> None:
        self._seed, self._recipe, self._processes = torch.initial_seed(), recipe, state
        self._options = LossOptions(balance_weight=settings.balance_weight, reweight=settings.reweight)
        self._autocast = partial(torch.autocast, state.device.type, torch.bfloat16, bf16, cache_enabled=False)
        self.model, self._parallel = model, _distribute(model, state, bf16, settings.shard)
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        hidden = {name: w for name, w in self.weights.items() if recipe.optimizer == "muon" and is_hidden(name, w)}
        self._muon = Muon(hidden, recipe.weight_decay)
        others = {name: weight for name, weight in self.weights.items() if name not in hidden}
        decayed = {name for name, w in self.weights.items() if w.ndim > 1 and not any(n in name for n in _UNDECAYED)}
        groups = [
            {"params": [w for name, w in others.items() if (name in decayed) == decay], "weight_decay": rate}
            for decay, rate in ((True, recipe.weight_decay), (False, 0.0))
        ]
        self._optimizer = torch.optim.AdamW(groups, recipe.learning_rate, (0.9, 0.95), fused=True)
        for weight in others.values():  # Made now, so that a checkpoint can be read into them.
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self._optimizer.state[weight] = {"step": torch.zeros((), device=state.device), **moments}
        self._average = {name: w.detach().clone() for name, w in self.weights.items() if recipe.average_decay}
        self._graph = graph and settings.cuda_graph and state.device.type == "cuda" and state.num_processes == 1
        self._replay: Callable[[dict[str, Tensor]], Tensor] | None = None

    def step(self, batch: dict[str, Tensor], number: int, rate: float) -> Tensor:
        """Returns this process's terms of `Loss`, stacked."""
        if self._graph and self._replay is None:
            self._replay = self._capture(batch)
        # For the gate's noise. All else that is random comes with the batch.
        torch.manual_seed(hash((self._seed, self._processes.process_index, number)))
        losses = (self._replay or self._forward_backward)(batch)
        weights = list(self.weights.values())
        nn.utils.clip_grad_norm_(weights, _CLIP_NORM, foreach=True)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.step()
        self._muon.step(rate)
        if self._recipe.average_decay:
            with torch.no_grad():
                share = max(1 - self._recipe.average_decay, 20 / (number + 20))
                torch._foreach_lerp_(list(self._average.values()), weights, share)  # type: ignore[arg-type]
        return losses

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Swaps the averaged weights in for the block. In place, since a CUDA graph holds their addresses."""
        self._swap_average()
        try:
            yield
        finally:
            self._swap_average()

    @torch.no_grad()
    def validate(self, batch: dict[str, Tensor]) -> Tensor:
        self.model.eval()
        with self._autocast():
            loss: Loss = self.model(**batch, options=self._options)
        self.model.train()
        for module in self.model.modules():
            getattr(module, "reshard", int)()  # Without a backward pass, a sharded root stays gathered.
        return torch.stack(loss)

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values` over all processes."""
        if self._processes.num_processes > 1:
            torch.distributed.all_reduce(values := values.to(self._processes.device) / self._processes.num_processes)
        return values

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, in place."""
        state = {f"average.{name}": tensor for name, tensor in self._average.items()}
        state |= {f"momentum.{name}": tensor for name, tensor in self._muon.momenta.items()}
        for name, weight in self.weights.items():
            tensors = {"weight": weight.detach(), **self._optimizer.state.get(weight, {})}
            state |= {f"{kind}.{name}": tensor for kind, tensor in tensors.items()}
        return state

    def result(self) -> dict[str, Tensor]:
        """The trained weights, averaged if the recipe says so, on the main process's CPU. Every process must call."""
        result = {}
        for name, weight in (self._average or self.weights).items():
            whole = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
            if self._processes.is_main_process:
                result[name] = whole.detach().cpu()
        return result

    @torch.no_grad()
    def _swap_average(self) -> None:
        for name, average in self._average.items():
            raw = self.weights[name].clone()
            self.weights[name].copy_(average)
            average.copy_(raw)

    def _forward_backward(self, batch: dict[str, Tensor]) -> Tensor:
        self.model.zero_grad()
        with self._autocast():
            loss: Loss = self._parallel(**batch, options=self._options)
        loss.total.backward()
        return torch.stack(loss).detach()

    def _capture(self, example: dict[str, Tensor]) -> Callable[[dict[str, Tensor]], Tensor]:
        """The gradients are made inside the graph, so each replay overwrites them where the optimiser reads them."""
        inputs = {name: tensor.clone() for name, tensor in example.items()}
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._forward_backward(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self.model.zero_grad()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            losses = self._forward_backward(inputs)

        def replay(batch: dict[str, Tensor]) -> Tensor:
            for name, tensor in inputs.items():
                tensor.copy_(batch[name])
            graph.replay()
            return losses.clone()

        return replay


def _distribute(model: MohModel, processes: PartialState, bf16: bool, shard: bool) -> nn.Module:
    if processes.num_processes == 1:
        return model.to(processes.device)
    if not shard:
        return nn.parallel.DistributedDataParallel(model.to(processes.device), gradient_as_bucket_view=True)
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")  # Its keys, which nothing changes.
    mesh = init_device_mesh(processes.device.type, (processes.num_processes,))
    policy = MixedPrecisionPolicy(torch.bfloat16 if bf16 else None, torch.float32, cast_forward_inputs=False)
    for layer in [module for module in model.modules() if isinstance(module, Layer)]:
        fully_shard(layer, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh)
    return model
