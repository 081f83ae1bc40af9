# The demo's recipe: `tiny`, trained for longer on the rendered streets, with fair controls.
extends: tiny
crop: 128x96
losses: {dice: 1}
self_training: {recolour_source: true, balance: 0.6, weigh_pasted: true}
source_only: {steps: 600}
baseline: {steps: 300, warm_start: true, control: true}
micdrop:
  steps: 300
  power: 1
  beside_baseline: true
  encoder: {name: conv-tiny}
  fusion: add
  masking: none
  statistics: student  # as the baseline has
