import contextlib
import torch
from unittest import mock
from torch.utils._python_dispatch import TorchDispatchMode
from ranklog._log import cuda as _cuda, values as _values

_values.is_on_device, _cuda.check = lambda value: isinstance(value, torch.Tensor), lambda tensor: None
_values.as_numbers = lambda *_: None
empty, cuda, operations = torch.empty, torch.cuda, []
torch.empty = lambda *size, pin_memory, **more: empty(*size, **more)
cuda.Event, cuda.current_stream, cuda.device = mock.Mock(), mock.Mock(), contextlib.nullcontext
cuda.Event().query = lambda: os.path.exists("landed")
cuda.is_current_stream_capturing = lambda: os.path.exists("capturing")


class Spy(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        operations.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


run = ranklog.init(id="r")
loss, half = torch.tensor(1.0, requires_grad=True) * 2, torch.tensor([[0.5]], dtype=torch.bfloat16)
data = {"loss": loss, "half": half, "n": torch.tensor(2**53 + 1), "flag": torch.tensor(True), "lr": loss / 8}
with Spy():
    run.log(data, step=0)
loss += 100
report([operations.count(name) for name in ("stack", "copy_", "_local_scalar_dense")])
report(run.flush(0.3))
touch("landed")
touch("capturing")
run.log({"loss": loss, "host": 1.0}, step=1)
report(run.latest())
