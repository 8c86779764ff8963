"""A GPU's memory, as the driver sees it: torch's cache counts as taken."""

import torch

_FREE_SHARE_TO_KEEP_CACHE = 0.5


def free_share(device: torch.device) -> float:
    free, total = torch.cuda.mem_get_info(device)
    return free / total


def reclaim_if_scarce(device: torch.device) -> None:
    """Nothing reuses a dead graph's pool, and a capture cannot free the cache. Freeing it stalls every stream."""
    if free_share(device) < _FREE_SHARE_TO_KEEP_CACHE:
        torch.cuda.empty_cache()
