"""Changes that make a frozen model faster and leave its features as they are."""

import torch
from torch import nn

from histogauge.encoders.pooling import Pooled
from histogauge.metrics import tensors


def tune(model: Pooled, device: torch.device, precision: str) -> None:
    model.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    skip_unread_tokens(model)
    if device.type == "cpu" and precision == "fp32" and tensors.onednn_pays():
        for layer in model.modules():
            if type(layer) is nn.Linear:
                _run_on_onednn(layer)


def skip_unread_tokens(model: Pooled) -> None:
    for layer in model.class_token_tail():
        # The one token's result is broadcast over the others, which nothing reads afterwards.
        layer.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],))


def _run_on_onednn(layer: nn.Linear) -> None:
    # Some attention layers read `weight` without calling the layer, so it stays as it is and the
    # packed copy is made only on a call.
    packed: list[torch.Tensor] = []

    def forward(inputs: torch.Tensor) -> torch.Tensor:
        if not packed:
            packed.append(torch.ops.mkldnn._reorder_linear_weight(layer.weight, 1024))
        return torch.ops.mkldnn._linear_pointwise(inputs, packed[0], layer.bias, "none", [], "")

    layer.forward = forward  # type: ignore[method-assign,assignment]
