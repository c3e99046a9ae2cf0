"""Freezing a backbone's leading stages, which saves their backward pass and preserves their pretrained features."""

from typing import Any

from torch import nn

from geoloc.errors import GeolocError


def freeze_stages(backbone: nn.Module, stage_count: int) -> None:
    """Freeze the first `stage_count` stages, and their batch norms' statistics until `backbone.train()` is called."""
    layers = [(_flatten_name(name), layer) for name, layer in backbone.named_modules() if name]
    stages = [stage for stage in _list_stages(backbone) if any(_is_in_stage(name, stage) for name, _ in layers)]
    if stage_count > len(stages):
        raise GeolocError(f"task.frozen_stages is {stage_count}, and this backbone has {len(stages)}; give no more")
    if stage_count:
        last_index = max(index for index, (name, _) in enumerate(layers) if _is_in_stage(name, stages[stage_count - 1]))
        for _, layer in layers[: last_index + 1]:
            layer.training = False
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)


def _list_stages(backbone: Any) -> list[str]:
    """Return the name of the layer that ends each stage. Where `backbone` names none, each child is a stage."""
    if feature_info := getattr(backbone, "feature_info", None):
        return [_flatten_name(stage["module"]) for stage in feature_info.info]
    return [_flatten_name(name) for name in getattr(backbone, "stage_ends", dict(backbone.named_children()))]


def _flatten_name(name: str) -> str:
    """Return a layer's `name` in one form, whether timm nests it under `model` or joins it with underscores."""
    return name.removeprefix("model.").replace(".", "_")


def _is_in_stage(layer_name: str, stage_name: str) -> bool:
    return f"{layer_name}_".startswith(f"{stage_name}_")
