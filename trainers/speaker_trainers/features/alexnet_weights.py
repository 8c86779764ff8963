"""AlexNet's weights, which torchvision publishes itself rather than on Hugging Face."""

from pathlib import Path

from filelock import FileLock


def download_alexnet(path: Path) -> None:
    """The file is torchvision's own, checked against its digest, and read with only tensors allowed."""
    import safetensors.torch
    import torchvision

    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            published = torchvision.models.AlexNet_Weights.IMAGENET1K_V1
            weights = published.get_state_dict(progress=False, check_hash=True, weights_only=True)
            partial = path.with_suffix(".partial")
            safetensors.torch.save_file({key: each for key, each in weights.items() if "features" in key}, partial)
            partial.replace(path)
