# MIC(HRDA) + MICDrop, GTA to Cityscapes.
extends: gta-cityscapes/hrda
paper: gta/mic-hrda
self_training: {mic: {block: 64}}
baseline:
  checkpoint: checkpoints/gta-mic-hrda.tar.gz
  address: https://drive.google.com/file/d/1p_Ytxmj8EckYsq6SdZNZJNC3sgxVRn2d/view
