# A frozen DINOv2-S for any two stores, in about five minutes on two cores.
source_size: 640x640
target_size: 576x576
crop: 224
batch: 2
encoder: {name: dinov2-s, frozen: true}
head: {width: 64, dilations: [3, 6], probe: true}
self_training: {recolour_source: true, balance: 0.5}
optimiser: {encoder_rate: 2e-3, head_rate: 4e-3}
source_only: {steps: 250, batch: 4}
baseline: {steps: 150, warm_start: true, rate: 0.5}
micdrop:
  steps: 100
  rate: 0.25
  start_scale: 0.3
  encoder: {name: mit-tiny, weights: null}
checkpoint_every: 100
