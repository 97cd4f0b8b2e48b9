import anyio
import anyio.lowlevel

from dispatcher.telemetry.metrics import Metrics


async def test_a_scrape_of_many_series_lets_other_tasks_run():
    metrics, ticks = Metrics(), []
    for number in range(500):
        metrics.by_cluster_queue.wait_for_quota.labels(f"queue-{number}", "").observe(1)

    async def tick():
        while True:
            ticks.append(None)
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        text = await metrics.scrape()
        tasks.cancel_scope.cancel()

    assert text.count(b'_count{cluster_queue="queue-') == 500
    assert b'hubq_leader{replica_role="follower"} 0' in text and b"process_cpu_seconds" in text
    assert len(ticks) > 10
