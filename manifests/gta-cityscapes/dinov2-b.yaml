# DINOv2-B + MICDrop, GTA to Cityscapes. The paper has no such row.
extends: dinov2-b
source: stores/gta
target: stores/cityscapes
source_size: 1280x704
target_size: 1024x512
