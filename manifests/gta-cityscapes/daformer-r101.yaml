# ResNet-101 under DAFormer's head: the paper's ResNet row as its name reads.
extends: gta-cityscapes/daformer
paper: gta/daformer-r101
encoder: {name: resnet101-v1c}
baseline: {checkpoint: null, address: null}  # none is published
