import threading
import torch
import torch.multiprocessing as mp


class Top:
    pass


def is_top(value):
    return type(value) is Top


def main():
    ranklog.init(id="r")
    shared, queue, scale = torch.zeros(2), mp.get_context("spawn").SimpleQueue(), 10

    def train(rank, transform, top):
        shared[rank] = transform(rank + 1)
        queue.put(is_top(top))
        ranklog.log({"x": rank}, step=0)

    ranklog.spawn(train, (lambda value: value * scale, Top()), nprocs=2)
    report([shared.tolist(), queue.get(), queue.get(), ranklog.run.history("x")])
    try:
        ranklog.spawn(train, (abs, {"guard": threading.Lock()}))
    except ranklog.RanklogError as error:
        report(str(error))


if __name__ == "__main__":
    main()
