import pytest

from ctxnorm.core import memory

UNLIMITED = "9223372036854771712"


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "1"}),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": "1"}),
        ("5:cpu:/\n4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": "1"}),
        (
            "4:memory:/slurm/7",
            {
                "memory/slurm/7/memory.limit_in_bytes": "1",
                "memory/memory.limit_in_bytes": UNLIMITED,
            },
        ),
    ],
    ids=["v2 container", "v2 job", "v1 container", "v1 job"],
)
def test_the_limit_of_a_control_group_is_seen(tmp_path, monkeypatch, groups, files):
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_memory() > 0
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.available_memory() == 0
