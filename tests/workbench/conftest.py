import json

import pytest
from py_mini_racer import MiniRacer

from ffn_teach.figures import workbench

NAMES = "const { Scene, points, pytorch, regions } = ffnWorkbench;"
NAMES += "const { Run, finish } = ffnWorkbench.training;"


@pytest.fixture(scope="module")
def js():
    """Call a JavaScript function beside the workbench's engine, with no browser."""
    with MiniRacer() as engine:
        engine.eval(workbench.script(workbench.ENGINE) + NAMES)

        def call(function, *arguments):
            given = json.dumps(arguments)
            return json.loads(engine.eval(f"JSON.stringify(({function})(...{given}))"))

        yield call
