import pytest

from demfi.cli.options import parse_bytes, parse_size
from demfi.errors import DemfiError


def test_amounts_as_people_type_them():
    texts = ["6GB", "6g", " 6 gb ", "1.5GiB", "800MB", ".5G"]
    assert [parse_bytes(text) for text in texts] == [6e9, 6e9, 6e9, 1.5 * 2**30, 8e8, 5e8]


@pytest.mark.parametrize("text", ["6", "1,500MB", "-1GB", "0GB", "lots"])
def test_an_unclear_amount_is_refused(text):
    with pytest.raises(DemfiError, match="with its unit"):
        parse_bytes(text)


def test_sizes():
    assert {parse_size(text) for text in ("640x352", "640X352", "640 \N{MULTIPLICATION SIGN} 352")} == {(640, 352)}
    with pytest.raises(DemfiError, match="such as 1280x720"):
        parse_size("0x352")
