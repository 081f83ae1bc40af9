"""Every oracle case is used, and a change to its stored outputs does not pass."""

from pathlib import Path

import numpy as np
import pytest

from tests.oracle import FOLDER, Case

NAMES = sorted(
    str(path.relative_to(FOLDER))[: -len(".case.json")] for path in FOLDER.glob("*/*.case.json")
)


@pytest.mark.parametrize("name", NAMES)
def test_case(name):
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert name.split("/")[1].removeprefix("gmstereo_") in tests
    case = Case(name)
    # boundary_iou is compared exactly, and has no tolerances.
    for output, rule in ((o, r) for o, r in case.spec["outputs"].items() if isinstance(r, dict)):
        rule.pop("stride", None)
        stored = case.stored[output].astype(float)
        case.check(output, stored)
        with pytest.raises(AssertionError):
            case.check(output, np.nan_to_num(stored) + 2 * rule.get("atol", 1) + 1e-16)
