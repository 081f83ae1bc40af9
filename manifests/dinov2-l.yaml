# DINOv2-L + MICDrop for any two stores, on a GPU. All its weights are Apache-2.0.
extends: dinov2-b
encoder: {name: dinov2-l}
optimiser: {encoder_rate: 1e-5}
