# HRDA + MICDrop, GTA to Cityscapes. The loader enlarges the source's crops as it reads them.
extends: gta-cityscapes/daformer
paper: gta/hrda
source: stores/gta-native
target: stores/cityscapes-native
source_size: 2560x1440
target_size: 2048x1024
crop: 1024
hrda: true
margins: null  # the data set's own, which include the sides
rare_classes: {min_crop_pixels: 6000}
baseline:
  checkpoint: checkpoints/gta-hrda.tar.gz
  address: https://drive.google.com/file/d/1O6n1HearrXHZTHxNRWp8HCMyqbulKcSW/view
