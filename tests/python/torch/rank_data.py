"""Random inputs that every rank can compute for every other, and so check a result alone."""

import torch
import torch.distributed as dist


def data(rank, shape, device="cpu", dtype=torch.float32, salt=0):
    """Small whole numbers, whose sums are exact in every type."""
    generator = torch.Generator().manual_seed(1000 * salt + rank)
    values = torch.randint(0, 2 if dtype is torch.bool else 6, shape, generator=generator)
    return values.to(dtype).to(device)


def everyones(shape, device="cpu", dtype=torch.float32, salt=0):
    return [data(rank, shape, device, dtype, salt) for rank in range(dist.get_world_size())]


def own(shape, device="cpu", dtype=torch.float32, salt=0):
    return data(dist.get_rank(), shape, device, dtype, salt)


def strided(tensor):
    """The same values, with gaps between them."""
    return torch.stack([tensor, torch.full_like(tensor, 99)], dim=-1)[..., 0]


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
