"""A broken connection that is not torch.distributed's is the rank's own error."""

import pytest

JOB = """
    import torch, torch.distributed as dist
    rank = int(os.environ["RANK"])
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6
        def __getitem__(self, index):
            if rank == 1 and index == 30:
                if sys.argv[1] == "reset":
                    raise ConnectionResetError(104, "Connection reset by peer")
                os.kill(os.getpid(), 9)
            return torch.ones(1)
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    run = ranklog.init()
    for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="fork")):
        dist.all_reduce(batch)
        run.log({"x": 1.0}, step=step)
"""


@pytest.mark.parametrize("fault", ["kill", "reset"])
def test_the_rank_whose_loader_fails_is_the_cause(lab, fault):
    for job in lab.ranks(JOB.replace("sys.argv[1]", repr(fault)), 2):
        job.wait(1)
    lab.wait()
    assert lab.show("job")["failure"]["rank"] == 1
