# MIC(DAFormer) + MICDrop, GTA to Cityscapes.
extends: gta-cityscapes/daformer
paper: gta/mic-daformer
self_training: {mic: {block: 32}}
baseline: {checkpoint: null, address: null}  # none is published
