# SYNTHIA's video sequences (Ros et al., CVPR 2016), front camera, for micdrop-prep fit.
download: Unpack some SYNTHIA-SEQS archives from https://synthia-dataset.net/downloads/ there.
camera: {fx: 0.4162, fy: 0.7010}  # 532.74 pixels at 1280x760
splits:
  train:
    images: "{drive}/RGB/Stereo_Left/Omni_F/{id}.*"
    right: "{drive}/RGB/Stereo_Right/Omni_F/{id}.*"
