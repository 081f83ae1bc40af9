# The smallest recipe, for trying any two stores: no download, and seconds to run.
crop: 64
batch: 4
encoder: {name: mit-tiny, weights: null}
head: {width: 32, dilations: [2, 4]}
optimiser: {encoder_rate: 2e-3, head_rate: 4e-3}
baseline: {steps: 120}
micdrop:
  steps: 80
  encoder: {name: mit-tiny, weights: null}
  block: 32
  start_scale: 1  # a short phase has no time to grow it
checkpoint_every: 100
