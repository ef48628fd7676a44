import contextlib
import weakref
import torch
from unittest import mock
from ranklog._log import cuda as _cuda, values as _values

_values.is_on_device, _cuda.check = lambda value: isinstance(value, torch.Tensor), lambda tensor: None
_values.as_numbers = lambda *_: None
empty, cuda, buffers = torch.empty, torch.cuda, []
cuda.Event, cuda.current_stream, cuda.device = mock.Mock(), mock.Mock(), contextlib.nullcontext
cuda.Event().query = lambda: os.path.exists("landed")
cuda.is_current_stream_capturing = lambda: os.path.exists("capturing")


def pinned(*size, pin_memory, **more):
    buffers.append(weakref.ref(buffer := empty(*size, **more)))
    return buffer


torch.empty = pinned
ranklog._send.sender.Sender.start = lambda self: None  # so that only log() and the signal write
run = ranklog.init(id="r", world_size=1)
touch("landed")
for step in range(100):
    run.log({"loss": torch.tensor(float(step))}, step=step)
os.remove("landed")
for step in range(100, 110):
    run.log({"loss": torch.tensor(float(step))}, step=step)
touch("landed")
_cuda._spare.clear()
report([len(buffers), all(buffer() is not None for buffer in buffers)])
os.kill(os.getpid(), int(sys.argv[1]))
signal.pause()
