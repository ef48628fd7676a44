import contextlib
import torch
from unittest import mock
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from ranklog._log import cuda as _cuda, values as _values

run = ranklog.init(id="r")
run.define_metric("*", reduce="first")  # neither this nor the weights may change how parts combine
line = torch.distributed.init_device_mesh("cpu", (4,))
grid = torch.distributed.init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
own, vector = torch.tensor(1.5 * run.rank - 2), torch.arange(1.0, 9.0) - 3.5
made = lambda mesh, *placements, local=own: DTensor.from_local(local, mesh, placements)
norm = lambda mesh, order, *placements: torch.linalg.vector_norm(distribute_tensor(vector, mesh, placements), order)

exact = {how: made(line, Partial(how)) for how in ("sum", "avg", "min", "max")}
exact |= {f"norm {order}": norm(line, order, Shard(0)) for order in (0, 1, 2, 3, torch.inf, -torch.inf)}
exact |= {
    "replicated": made(line, Replicate(), local=torch.tensor(7.0)),
    "count": made(line, Partial(), local=torch.tensor([2**55 + run.rank])),
    "any": made(line, Partial(), local=torch.tensor(run.rank > 1)),
    "hybrid": norm(grid, 2, Replicate(), Shard(0)),
    "twice": norm(grid, 2, Shard(0), Shard(0)),
}
refused = {
    "product": made(line, Partial("product")),
    "mixed": made(grid, Partial("sum"), Partial("avg")),
    "submesh": made(grid["inner"], Partial()),
    "shard": distribute_tensor(torch.ones(1), line, [Shard(0)]),
    "histogram": ranklog.Histogram(distribute_tensor(vector, line, [Shard(0)])),
}


class Spy(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if DTensor in types or "c10d" in operation.namespace:
            touched.append(str(operation))
        return operation(*args, **kwargs or {})


touched = []
with Spy():
    run.log(exact | refused | {"plain": own}, step=0, weight=run.rank + 1)
    if run.rank == 0:
        run.log({"guarded": exact["sum"]}, step=0)
    run.summary.update(part=exact["sum"], whole=exact["replicated"])
    # Once more by way of a transfer. Pinning, streams and events are replaced, so this says nothing of CUDA.
    _values.is_on_device, _cuda.check = lambda value: isinstance(value, torch.Tensor), lambda tensor: None
    empty, cuda = torch.empty, torch.cuda
    torch.empty = lambda *size, pin_memory=False, **more: empty(*size, **more)
    cuda.Event, cuda.current_stream, cuda.device = mock.Mock(), mock.Mock(), contextlib.nullcontext
    cuda.is_current_stream_capturing = lambda: False
    run.log(exact | {"product": refused["product"], "plain": own}, step=1)
truth = {key: value.full_tensor().item() + 0 for key, value in exact.items()}
if run.rank == 0:
    json.dump([truth, touched], open("truth", "w"))
wait_for("told")
torch.distributed.destroy_process_group()
