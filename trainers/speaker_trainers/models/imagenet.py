"""ImageNet networks on features drawn as a square grey image. Pooling and heads replace their classifiers."""

from collections.abc import Iterator
from dataclasses import dataclass

import safetensors
import torch
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import ModelConfig
from speaker_trainers.features.pretrained import TENSOR_FILE, WeightsUnavailable, fetch
from speaker_trainers.models.layers import Dropout, Pooling


@dataclass(frozen=True)
class Layout:
    """How one ImageNet architecture divides into blocks that can be frozen."""

    architecture: str
    # The children that make its feature maps, in order.
    parts: str
    first_of_last_blocks: str
    channels: int


_RESNET = "conv1 bn1 act1 maxpool layer1 layer2 layer3 layer4"
_MOBILE = "conv_stem bn1 blocks conv_head bn2"
LAYOUTS = {
    "alexnet": Layout("alexnet", "features", "features.6", 256),
    "vgg16": Layout("vgg16", "features", "features.17", 512),
    "resnet18": Layout("resnet18", _RESNET, "layer3.0", 512),
    "resnet50": Layout("resnet50", _RESNET, "layer3.0", 2048),
    "densenet121": Layout("densenet121", "features", "features.denseblock4", 1024),
    "efficientnet_b0": Layout("efficientnet_b0", _MOBILE, "blocks.5.0", 1280),
    "mobilenet_v2": Layout("mobilenetv2_100", _MOBILE, "blocks.5.2", 1280),
}


class ImageNetwork(nn.Module):
    """Has no weights until they are loaded, so it cannot start from random ones."""

    def __init__(self, config: ModelConfig, input_width: int) -> None:
        super().__init__()
        self.config, layout = config, LAYOUTS[config.backbone]
        with torch.device("meta"):
            model = build(layout.architecture)
        named = dict(pair for part in layout.parts.split() for pair in _blocks(part, model.get_submodule(part)))
        self.names, self.blocks = list(named), nn.Sequential(*named.values()).to_empty(device="cpu")
        trained: nn.Module = {
            "none": nn.Sequential(),
            "last_conv": [each for each in self.blocks.modules() if isinstance(each, nn.Conv2d)][-1],
            "last_blocks": self.blocks[self.names.index(layout.first_of_last_blocks) :],
            "all": self.blocks,
        }[config.unfreeze]
        self.blocks.requires_grad_(False)
        trained.requires_grad_(True)
        self.frozen_blocks = next((index for index, block in enumerate(self.blocks) if _learns(block)), len(named))
        self.pooling = Pooling(config.pooling, layout.channels)
        self.dropout = Dropout(config.dropout)
        self.width = self.pooling.width

    def load_pretrained(self) -> None:
        name = self.config.imagenet_weights
        try:
            with safetensors.safe_open(fetch(name) / TENSOR_FILE, "pt") as file:
                for prefix, block in zip(self.names, self.blocks, strict=True):
                    # Older files lack this count, which nothing reads.
                    weights = {
                        key: torch.tensor(0) if key.endswith("batches_tracked") else file.get_tensor(f"{prefix}.{key}")
                        for key in block.state_dict()
                    }
                    block.load_state_dict(weights)
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise WeightsUnavailable(f"{name} does not hold the weights of {self.config.backbone}: {error}") from error

    def train(self, mode: bool = True) -> "ImageNetwork":
        super().train(mode)
        # A frozen batch norm keeps its statistics too.
        for module in self.blocks.modules():
            module.training = mode and _learns(module)
        return self

    def start(self, x: Tensor, mask: Tensor) -> Tensor:
        """The image, through the blocks before the first that learns."""
        size = self.config.image_size
        image = functional.interpolate(
            (x * mask).transpose(1, 2)[:, None], (size, size), mode="bilinear", antialias=True
        )
        return self.blocks[: self.frozen_blocks](
            image.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        )

    def finish(self, maps: Tensor, mask: Tensor) -> Tensor:
        columns = self.blocks[self.frozen_blocks :](maps).mean(dim=2).transpose(1, 2)
        mask = functional.adaptive_max_pool1d(mask.transpose(1, 2), columns.shape[1]).transpose(1, 2)
        return self.dropout(self.pooling(columns, mask))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.finish(self.start(x, mask), mask)


def build(architecture: str) -> nn.Module:
    """With random weights, and without stochastic depth, which both libraries leave off."""
    # Each takes seconds to import. timm has no AlexNet.
    if architecture == "alexnet":
        import torchvision

        return torchvision.models.alexnet()
    import timm

    return timm.create_model(architecture)


def _blocks(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(module, nn.Sequential):
        for child_name, child in module.named_children():
            yield from _blocks(f"{name}.{child_name}", child)
    else:
        yield name, module


def _learns(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
