# A frozen DINOv2-S for any two stores, in about ten minutes on a CPU.
source_size: 720x720
target_size: 720x720
crop: 224
batch: 2
encoder: {name: dinov2-s, frozen: true}
head: {width: 32, dilations: [3, 6], probe: true}
self_training: {recolour_source: true, balance: 0.3}
optimiser: {encoder_rate: 2e-3, head_rate: 4e-3}
source_only: {steps: 120, batch: 4}
baseline: {steps: 260, warm_start: true}
micdrop:
  steps: 80
  rate: 0.25
  masking: none  # a phase this short loses more to the mask than it gains
  encoder: {name: mit-tiny, weights: null}
checkpoint_every: 100
