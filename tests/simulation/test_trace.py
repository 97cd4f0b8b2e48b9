"""The replay of a trace, on a small one in the same form."""

import pytest

from tests.simulation import trace

NODES = "sn,cpu_milli,memory_mib,gpu\n" + "node,8000,1024,2\n" * 6
PODS = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time,scheduled_time\n"


@pytest.mark.slow
@pytest.mark.parametrize("column", ["BestFit", trace.ONE_CLUSTER])
def test_pods_whose_cpus_fill_a_node_keep_half_of_its_gpus_busy(tmp_path, column):
    pods = [f"pod-{n},4500,1,{1 + n % 20 // 19},{n},{n + 100},{n}" for n in range(60)]
    left_out = ["no-gpu,1,1,0,0,9,0", "pending,1,1,1,0,9,", "too-large,1,1,8,0,9,0"]
    (tmp_path / "csv").mkdir()
    (tmp_path / "csv/openb_node_list_gpu_node.csv").write_text(NODES)
    (tmp_path / "csv/openb_pod_list_default.csv").write_text(PODS + "\n".join(pods + left_out))
    machines, replayed = trace.read(tmp_path, 1, 1)
    assert (len(machines), len(replayed)) == (6, 60)
    assert 47 < trace.measure(column, machines, replayed)["GPUs busy (%)"] < 55
