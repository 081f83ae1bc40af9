# DINOv2-B + MICDrop, SYNTHIA to Cityscapes. The paper has no such row.
extends: dinov2-b
source: stores/synthia
target: stores/cityscapes
source_size: 1280x760
target_size: 1024x512
skip: [terrain, truck, train]
