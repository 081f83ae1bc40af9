# A frozen DINOv2-S for any two stores, in at most 20 minutes on two cores.
source_size: 640x640
target_size: 576x576
crop: 256
batch: 2
encoder: {name: dinov2-s, frozen: true}
head: {width: 64, dilations: [3, 6]}
self_training: {recolour_source: true}
optimiser: {encoder_rate: 1e-3, head_rate: 2e-3}
source_only: {steps: 600}
baseline: {steps: 300, warm_start: true, rate: 0.5}
micdrop:
  steps: 150
  rate: 0.25
  start_scale: 0.3
  encoder: {name: mit-tiny, weights: null}
checkpoint_every: 100
