"""Everything that changes with the step. Each is a function of it, so resuming needs no state."""


def rate_factor(step: int, steps: int, warmup: int, power: float) -> float:
    """Polynomial decay, times a linear warm-up from a millionth."""
    warm = 1 - (1 - step / warmup) * (1 - 1e-6) if step < warmup else 1.0
    return (1 - step / steps) ** power * warm


def teacher_share(step: int, limit: float) -> float:
    """The teacher's share in its own update: none at step 0, so that it starts as the student."""
    return min(1 - 1 / (step + 1), limit)


def depth_share(step: int, steps: int, ends: tuple[float, float]) -> float:
    """m(t), the share of blocks that keep depth: linear from the first step to the last."""
    return ends[0] + (ends[1] - ends[0]) * step / max(1, steps - 1)
