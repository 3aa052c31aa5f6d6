import io
import sys

from demfi.runtime import gpus


def test_a_name_that_standard_output_cannot_encode_is_no_error(cli, monkeypatch, tmp_path):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(gpus, "names", list)
    monkeypatch.setenv("DEMFI_CACHE", str(tmp_path / "動画"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert cli("doctor").status == 0
    assert b"\\u52d5\\u753b" in pipe.buffer.getvalue()
