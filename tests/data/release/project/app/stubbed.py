import lib
import single
import torch


def wrong(x: torch.Tensor):
    lib.blend(x, torch.zeros(3))
    lib.mix(x, torch.zeros(4))
    lib.join([x, torch.zeros(5)])
    lib.sequences([x, torch.zeros(6)], None, (x, x), {}, [])
    lib.power(x, torch.zeros(7))
    lib.plot(x.cuda())
    single.show(x.cuda())
    torch.ops.mylib.fuse(x, torch.zeros(9))
    torch.stack([x, torch.zeros(10)])


def right(x: torch.Tensor):
    lib.blend(x, torch.tensor(2.0))
    lib.pick(x, torch.arange(3))
    lib.power(x, 2.0)
    lib.blend(x, lib.make(3, device=x.device))
    lib.blend(x, lib.like(x))
    lib.plot(x.cpu())
    lib.under_a_condition(x.cuda())
    torch.kron(x, torch.zeros(3))
