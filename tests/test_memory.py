"""A container's limit counts as the end of memory."""

import pytest

from cvxreg.support import memory

V2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/memory.max": "4000\n",
    "sys/fs/cgroup/pod/memory.current": "3000\n",
    "sys/fs/cgroup/pod/memory.stat": "anon 2000\nactive_file 200\ninactive_file 500\n",
}
V1_IN_DOCKER = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_active_file 200\ntotal_inactive_file 500\n",
}


@pytest.mark.parametrize(("files", "room"), [(V2, [1700]), (V1_IN_DOCKER, [1700]), ({}, [])])
def test_the_room_in_a_control_group_includes_its_file_cache(files, room, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory.room_in_cgroups(tmp_path)) == room


@pytest.mark.skipif(memory.sys.platform != "linux", reason="control groups are Linux's")
def test_work_beyond_the_container_is_refused_with_the_callers_cure(monkeypatch):
    monkeypatch.setattr(memory, "room_in_cgroups", lambda _: [3e8])
    memory.require_memory(2.5e8, "This")
    with pytest.raises(memory.TooLarge, match=r"0\.5 GB of memory, and 0\.3 GB is available\. Use fewer knots\.$"):
        memory.require_memory(5e8, "This", "Use fewer knots.")
