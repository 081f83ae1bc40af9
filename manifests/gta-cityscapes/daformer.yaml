# DAFormer + MICDrop, GTA to Cityscapes, with the paper's settings.
paper: gta/daformer
source: stores/gta
target: stores/cityscapes
source_size: 1280x704
target_size: 1024x512
crop: 512
batch: 2
margins: {top: 0.0293, bottom: 0.2344}  # 15 and 120 rows of 512
rare_classes: {temperature: 0.01, min_pixels: 3000, min_crop_pixels: 1500}
encoder: {name: mit-b5}
self_training: {threshold: 0.968, teacher: 0.999, feature_distance: 0.005}
optimiser: {encoder_rate: 6e-5, head_rate: 6e-4, warmup: 1500}
baseline:
  checkpoint: checkpoints/gta-daformer.tar.gz
  address: https://drive.google.com/file/d/1pG3kDClZDGwp1vSTEXmTchkGHmnLQNdP/view
  steps: 40000  # when checkpoint is null
micdrop:
  steps: 20000
  encoder: {name: mit-b3}
