import numpy as np

from demfi.loading import load as models
from tests.job.fakes import CrossFade
from tests.video.clips import decode, encode


def test_shows_the_middle_before_and_after(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(models, "open_model", lambda choice: CrossFade())
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "clip.mkv", [np.full((48, 64, 3), 8 * index) for index in range(30)], rate=10)
    assert cli("preview", "clip.mkv", "--seconds", 1).status == 0
    made = decode(tmp_path / "clip.preview.mp4")
    assert made.shape == (20, 48, 128, 3)
    np.testing.assert_allclose(made[:, 40, 32, 1], np.arange(80, 160, 8).repeat(2), atol=1)
    np.testing.assert_allclose(made[:-1, 40, 96, 1], np.arange(80, 156, 4), atol=1)
    assert made[0, :14, :30].std() > 20  # The label.
