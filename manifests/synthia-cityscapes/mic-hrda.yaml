# MIC(HRDA) + MICDrop, SYNTHIA to Cityscapes.
extends: gta-cityscapes/mic-hrda
paper: synthia/mic-hrda
source: stores/synthia-native
source_size: 2560x1520
skip: [terrain, truck, train]
baseline:
  checkpoint: checkpoints/synthia-mic-hrda.tar.gz
  address: https://drive.google.com/file/d/1-Ed0Z2APrhIdsuQTOWXNlZwJJ9Yr2-Vu/view
