"""Both programs, run from the image that `make image` has built, dispatch a job."""

import os
import shutil
import subprocess

from dispatcher.sandbox.plane import answers
from dispatcher.sandbox.processes import LOOPBACK

WITHOUT_ENGINE = os.environ | {"BUILDAH_ISOLATION": "chroot", "STORAGE_DRIVER": "vfs"}


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], env=WITHOUT_ENGINE, text=True).strip()


async def run_as_usual(side):
    """buildah ends the program when it is itself terminated, but not when it is killed."""
    side.plane.process.process.terminate()
    side.plane.process.process.wait(10)
    await side.start_program()


async def run_from_image(side, container, directory):
    plane, files = side.plane, directory / side.name
    files.mkdir(mode=0o755)
    for name in ("config.yaml", f"{plane.program}.kubeconfig"):
        shutil.copy(plane.home / name, files)
    await side.stop_program()
    side.world.cleanups.push_async_callback(run_as_usual, side)
    command = [
        "buildah",
        "run",
        "--volume",
        f"{files}:/etc/hubq:ro",
        container,
        "--",
        plane.program,
    ]
    command += ["--kubeconfig", f"/etc/hubq/{plane.program}.kubeconfig"]
    command += ["--config", "/etc/hubq/config.yaml"]
    plane.process = plane.children.start(f"{side.name}-{plane.program}", command, WITHOUT_ENGINE)
    await plane.process.until(lambda: answers(f"http://{LOOPBACK}:{plane.health_port}/readyz"))


async def test_a_job_is_dispatched_by_programs_that_run_from_the_image(world, tmp_path):
    container = buildah("from", "--pull-never", os.environ["HUBQ_IMAGE"])
    world.cleanups.callback(buildah, "rm", container)
    assert buildah("run", container, "--", "id", "-u") == "65532"
    for side in (world.hub, world.east):
        await run_from_image(side, container, tmp_path)
    await world.dispatch(east=1)

    job = await world.hub.submit("train", runs=0)
    assert (await job.ended()).succeeded
    await job.says("Dispatched to worker east")
