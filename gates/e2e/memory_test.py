# SPDX-License-Identifier: Apache-2.0
"""What one run of the gates leaves for the next saves time, and never hides a fault."""

FORWARD = ["gate", "fixture:tiny", "--only", "forward", "--budget", 0.1]


def recalled(report):
    return any("earlier run" in note for note in report["gates"][0]["notes"])


def test_the_oracles_answers_are_kept_by_content(plangate, tmp_path):
    first, second = plangate(*FORWARD), plangate(*FORWARD, "--target", "cpu:scalar")
    assert (recalled(first), recalled(second)) == (False, True)
    assert first["gates"][0]["figures"] == second["gates"][0]["figures"]
    assert not recalled(plangate(*FORWARD, "--kv", "f32"))
    assert not recalled(plangate("gate", "fixture:tiny@1", *FORWARD[2:]))
    assert not recalled(plangate(*FORWARD, "--report", tmp_path / "report"))


def test_damaged_answers_are_computed_again(plangate, tmp_path):
    plangate(*FORWARD)
    for path in (tmp_path / "cache/plangate/packs/gate-memory").glob("*/*"):
        path.write_text("0")
    assert not recalled(plangate(*FORWARD))
    assert recalled(plangate(*FORWARD))
