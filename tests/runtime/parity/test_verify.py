import pytest

from demfi.runtime.parity.verify import ParityError, Verifier
from demfi.runtime.restorer import Restorer
from tests.runtime.fakes import CrossFade, noise


class Drifting(CrossFade):
    """Right for the first `good` windows, and then two levels too dark."""

    good = 0

    def results(self, window):
        for sharp in super().results(window):
            yield sharp._replace(st=sharp.st.clip(2) - 2) if len(self.windows) > self.good else sharp


def test_windows_are_sampled_along_the_stream_at_changing_t(caplog):
    caplog.set_level("INFO")
    reference = CrossFade()
    with Restorer(CrossFade(), verifier=Verifier(reference, clock=lambda: 0)) as net:
        assert len(list(net.stream(noise(8, 8, 21), 4))) == 84
    assert [window.passes[0].t for window in reference.windows] == [0.75, 0.25, 0.5]
    assert "verified 3 of 20 windows" in caplog.text and reference.closed


@pytest.mark.parametrize(("good", "caught"), [(0, 1), (3, 9)])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_backend_that_goes_wrong_stops_the_stream(good, caught, precision):
    backend = Drifting(precision=precision)
    backend.good = good
    net = Restorer(backend, verifier=Verifier(CrossFade(), clock=lambda: 0))
    with pytest.raises(ParityError, match=rf"window {caught} .* dB from the reference"):
        list(net.stream(noise(8, 8, 21), 4))


def test_a_slow_reference_takes_a_fifth_of_the_time():
    backend, reference = CrossFade(), CrossFade()
    verifier = Verifier(reference, clock=lambda: len(backend.windows) + 10 * len(reference.windows))
    list(Restorer(backend, verifier=verifier).stream(noise(8, 8, 101), 2))
    assert verifier.checked == 3


def test_the_reference_uses_the_same_tiles():
    reference = CrossFade()
    Restorer(CrossFade(), tile=(64, 64), verifier=Verifier(reference)).window(noise(96, 8))
    assert [window.frames[0].shape for window in reference.windows] == [(8, 64, 3)] * 2
