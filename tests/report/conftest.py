import numpy as np
import pytest
from analysis.studies import NOISE, OptimizerInfo, bowl, optbench, sound, study
from report.shared import RENAMED, SCRIPT


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A study with its report drawn, for the tests that only read one."""
    folder = tmp_path_factory.mktemp("study")
    shaky = OptimizerInfo(
        [*(2.1 - NOISE), np.nan],
        [*bowl(floor=2.1)[:7], ({"learning_rate": 0.09}, np.nan)],
        run={"step_seconds": 0.03},
        exceptions=["uses its own schedule"],
    )
    study(sound(**{SCRIPT: shaky}), folder)
    assert optbench("compare", folder, *RENAMED)[0] == 0
    return folder
