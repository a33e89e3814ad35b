# SPDX-License-Identifier: Apache-2.0
import subprocess
import time

RUN = ["run", "fixture:tiny", "--ids", 1, "-n", 1, "--lease", "board"]
# A worker that never answers keeps its command, and so its turn, waiting.
STUCK = ["--target", "exec:cat >/dev/null", "--timeout", 300]


def test_a_lease_queues_times_out_and_outlives_a_killed_holder(plangate):
    started = []

    def join(*flags):
        command = plangate.command(*RUN, *flags)
        started.append(subprocess.Popen(command, env=plangate.env, stdout=subprocess.DEVNULL))
        deadline = time.monotonic() + 120
        while f"process {started[-1].pid} " not in str(plangate("lease", "board")):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return started[-1]

    try:
        first, second, third = join(*STUCK), join(*STUCK), join()
        queue = plangate("lease", "board")
        pids = [int(line.split()[1]) for line in [queue["holder"], *queue["waiting"]]]
        assert pids == [first.pid, second.pid, third.pid]
        refusal = plangate(*RUN, "--lease-timeout", 0.1, status=2)["refused"]
        assert refusal["name"] == "device-busy"
        assert f"process {first.pid} " in refusal["detail"]
        first.kill()
        first.wait()
        assert f"process {second.pid} " in plangate("lease", "board")["holder"]
        assert third.poll() is None
        second.kill()
        assert third.wait(120) == 0
        assert plangate("lease", "board") == {"holder": None, "waiting": []}
    finally:
        for process in started:
            process.kill()
