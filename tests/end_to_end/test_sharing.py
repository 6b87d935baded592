"""Several models on one device."""

from serving import Served, wait_until, write_model
from toy_models import HOLD, SUMS, Gate, assert_sums, floats, noise, sums


def test_a_waiting_model_goes_before_the_rest_of_a_busy_ones_queue(tmp_path):
    gate = Gate(tmp_path / "gated", "batching: {max_rows: 1}")
    write_model(tmp_path / "other", sums, SUMS)
    with Served(tmp_path) as server:
        with gate.closed(server):
            backlog = [server.send("gated", {"x": floats(HOLD)}) for _ in range(3)]
            other = server.send("other", {"x": noise(3)})
            server.wait_for_queue("gated", 3)
            server.wait_for_queue("other", 1)
        for call in backlog:
            gate.wait()
            if call is backlog[-1]:
                assert_sums(other.result(), noise(3))
            gate.release()
        assert all(call.result() for call in backlog)


def test_with_overlap_no_model_waits_for_another(tmp_path):
    gate = Gate(tmp_path / "gated")
    write_model(tmp_path / "other", sums, SUMS)
    with Served(tmp_path, "--sharing", "overlap") as server, gate.closed(server):
        assert_sums(server.infer("other", {"x": noise(3)}), noise(3))


def test_each_worker_is_a_device_that_is_busy_only_while_a_batch_runs(tmp_path):
    gate = Gate(tmp_path / "gated")
    write_model(tmp_path / "other", sums, SUMS)
    with Served(tmp_path, "--workers", "2", "--threads", "2") as server:

        def busy():
            metrics = server.metrics()
            name = "lengthwise_device_busy_seconds_total"
            return [metrics.sum(name, device=f"cpu:{worker}") for worker in range(2)]

        idle = busy()
        assert busy() == idle
        with gate.closed(server) as running:
            wait_until(lambda: sum(busy()) > sum(idle) + 0.05)
            assert_sums(server.infer("other", {"x": noise(3)}), noise(3))
        running.result()
