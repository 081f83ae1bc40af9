# DAFormer + MICDrop, SYNTHIA to Cityscapes.
extends: gta-cityscapes/daformer
paper: synthia/daformer
source: stores/synthia
source_size: 1280x760
skip: [terrain, truck, train]
baseline:
  checkpoint: checkpoints/synthia-daformer.tar.gz
  address: https://drive.google.com/file/d/1V9EpoTePjGq33B8MfombxEEcq9a2rBEt/view
