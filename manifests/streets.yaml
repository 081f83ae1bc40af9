# The demo's recipe: `tiny`, trained for longer on the rendered streets.
extends: tiny
crop: 128x96
self_training: {recolour_source: true}
source_only: {steps: 800}
baseline: {steps: 300, warm_start: true, rate: 0.5}
micdrop: {steps: 500, block: null}
