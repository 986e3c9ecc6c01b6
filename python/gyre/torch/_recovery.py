"""Shrinking a group, and putting the smaller one in its place in PyTorch's tables."""

import contextlib
from collections.abc import Sequence

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import gyre
from gyre.torch._group import ProcessGroupGyre, communicator, find_group


def _destroy(group: ProcessGroupGyre) -> None:
    """The other groups end with the default one, since their ranks' numbers change."""
    ending = list(c10d._world.pg_map) if group is dist.group.WORLD else [group]
    for each in ending:
        if isinstance(each, ProcessGroupGyre):
            with contextlib.suppress(gyre.Error):  # the caller has given its results up
                each.shutdown()
        else:
            each.abort()
    count = c10d._world.group_count  # so that no new group gets an old one's name
    dist.destroy_process_group(group)
    c10d._world.group_count = count


def replace(old: ProcessGroupGyre, new: ProcessGroupGyre) -> ProcessGroupGyre:
    world = c10d._world
    is_default = old is dist.group.WORLD
    if is_default:
        global_ranks = list(range(new.size()))
    else:
        known = dist.get_process_group_ranks(old)
        former = communicator(new).former_ranks
        global_ranks = [known[rank] for rank in former if rank is not None]
    backend, config = world.pg_map[old][0], world.pg_backend_config[old]
    _destroy(old)

    tag = f"ptd:{new.group_name}"
    world.pg_map[new] = backend, new.get_group_store()
    world.pg_names[new] = new.group_name
    world.pg_backend_config[new] = config
    world.pg_group_ranks[new] = {each: rank for rank, each in enumerate(global_ranks)}
    world.pg_to_tag[new] = tag
    for each in tag, "":
        world.tags_to_pg.setdefault(each, []).append(new)
    c10d._register_process_group(new.group_name, new)
    if is_default:
        c10d._update_default_pg(new)
    return new


def shrink(
    group: dist.ProcessGroup | None = None,
    *,
    exclude: Sequence[int] = (),
    quorum: int | None = None,
) -> ProcessGroupGyre:
    """Destroys a group, and returns one of its ranks that are left, but for those in `exclude`.

    All survivors call it, and need not know who is gone. It uses no store. The default `quorum`
    is a majority, or half with rank 0. A shrink of the default group numbers the ranks anew, and
    so destroys all other groups too.
    """
    old = find_group(group)
    return replace(old, old.form_smaller(exclude, quorum, abort=False))
