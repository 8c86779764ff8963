"""A GPU's memory, as the driver sees it: torch's cache counts as taken."""

import torch

_FREE_SHARE_TO_KEEP_CACHE = 0.5
# The driver, cuBLAS and cuDNN allocate outside torch, and fail with plain RuntimeErrors.
_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


def free_share(device: torch.device) -> float:
    free, total = torch.cuda.mem_get_info(device)
    return free / total


def reclaim_if_scarce(device: torch.device) -> None:
    """Nothing reuses a dead graph's pool, and a capture cannot free the cache. Freeing it stalls every stream."""
    if free_share(device) < _FREE_SHARE_TO_KEEP_CACHE:
        torch.cuda.empty_cache()


def is_out_of_memory(message: str) -> bool:
    return any(sign in message for sign in _OUT_OF_MEMORY)
