# ResNet-101 under DeepLabV2's head: the same row as the reference's code would run it.
extends: gta-cityscapes/daformer-r101
head: {name: deeplabv2, dilations: [6, 12]}
