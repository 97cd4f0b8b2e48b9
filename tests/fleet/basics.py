"""What every fleet test needs: the settings, a pod, and a way to wait."""

import inspect
import sys

import anyio

from dispatcher.api import names
from dispatcher.sandbox import kubelet
from tests.fleet.operators import ML_KINDS

# All that changes nothing for a test that does not ask for it, so that no program must restart.
SETTINGS = {
    "integrations": {
        "frameworks": ["deployment", "batch/job", "pod", *(kind.framework for kind in ML_KINDS)],
        "labelKeysToCopy": ["project"],
    },
    "admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1s"},
    "hubq": {"execPlugins": [{"command": sys.executable, "env": ["TOKEN_FILE"]}]},
    "multiKueue": {"incrementalDispatcherConfig": {"stepSize": 1}},
}
FOREVER = "inf"
# For a MultiKueueConfig, in tests that wait for a finished job to leave its worker.
UNKEPT = {names.KEEP_FINISHED: "0s"}


async def eventually(condition, seconds=60):
    with anyio.move_on_after(seconds):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await anyio.sleep(0.05)
    raise AssertionError(f"never came true: {inspect.getsource(condition).strip()}")


def pod_template(cpu=1, runs=FOREVER, stops=0, exits=0, starts=0, **spec):
    script = {
        kubelet.RUN_SECONDS: runs,
        kubelet.STOP_SECONDS: stops,
        kubelet.EXIT_CODE: exits,
        kubelet.START_SECONDS: starts,
    }
    container = {
        "name": "main",
        "image": "main",
        "resources": {"requests": {"cpu": cpu} if cpu else {}},
    }
    return {
        "metadata": {"annotations": {key: str(value) for key, value in script.items()}},
        "spec": {"restartPolicy": "Never", "containers": [container]} | spec,
    }
