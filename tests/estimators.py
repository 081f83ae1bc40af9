"""Depth networks saved as they are published, with weights that need no download."""

import torch

from tests.oracle import Case


def save_monodepth2(folder, case=None):
    tensors = (case or Case("depth/monodepth2_pipeline")).weights()
    encoder = {key: tensors.pop(key) for key in list(tensors) if key.startswith("encoder.")}
    folder.mkdir()
    torch.save(encoder | {"height": 64, "width": 128, "use_stereo": False}, folder / "encoder.pth")
    torch.save(tensors, folder / "depth.pth")
    return folder


def save_depth_anything(folder, kind="relative"):
    import transformers

    torch.manual_seed(0)
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=16,
        head_hidden_size=8,
        depth_estimation_type=kind,
        max_depth=20 if kind == "metric" else 1,
    )
    model = transformers.DepthAnythingForDepthEstimation(config).eval()
    for module in model.modules():  # the usual tiny weights would give a flat map
        if isinstance(module, torch.nn.Conv2d):
            module.reset_parameters()
    model.head.conv3.weight.data *= 8
    model.head.conv3.bias.data.fill_(2 if kind == "relative" else 0)
    processor = transformers.DPTImageProcessor(
        size={"height": 56, "width": 56}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor
