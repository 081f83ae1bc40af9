"""The training step: teacher, mixing, masking, losses and schedules."""
