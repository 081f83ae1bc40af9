# HRDA + MICDrop, SYNTHIA to Cityscapes.
extends: gta-cityscapes/hrda
paper: synthia/hrda
source: stores/synthia-native
source_size: 2560x1520
skip: [terrain, truck, train]
baseline:
  checkpoint: checkpoints/synthia-hrda.tar.gz
  address: https://drive.google.com/file/d/1V6kSLq3FH8o-FJf-syiiQx6E74ML9Huw/view
