import os
import stat

import pytest

from demfi.files import atomic_path


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_a_replaced_file_keeps_its_access_and_is_private_on_the_way(tmp_path, mode):
    path = tmp_path / "weights"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    with atomic_path(path) as scratch:
        scratch.write_text("new")
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o600
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert (path.read_text(), after.st_mtime > 0, list(tmp_path.iterdir())) == ("new", True, [path])


def test_a_new_file_gets_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_path(tmp_path / "new") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
