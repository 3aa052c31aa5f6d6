"""DeMFI-Net as three stages, which training calls in a row and export traces one by one."""

from torch import Tensor, nn

from demfi.bundle.settings import ModelSettings
from demfi.model.lite.encoder import LiteEncoder
from demfi.model.lite.synthesizer import LiteSynthesizer
from demfi.model.paper.encoder import PaperEncoder
from demfi.model.paper.synthesizer import PaperSynthesizer
from demfi.model.stages import Encoder, FlowReversal, Frames, Synthesizer, Trace


class DeMFI(nn.Module):
    encode: Encoder
    synthesize: Synthesizer

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        if settings.architecture == "paper":
            self.encode, self.synthesize = PaperEncoder(settings), PaperSynthesizer(settings)
        else:
            self.encode, self.synthesize = LiteEncoder(settings), LiteSynthesizer(settings)
        self.align = FlowReversal()

    def forward(self, frames: Tensor, t: Tensor, boosts: int | None = None, trace: Trace | None = None) -> list[Frames]:
        """The training pass: Decoder I's frames, then those of each boost (N_trn of them unless `boosts` is given)."""
        boosts = self.settings.train_boosts if boosts is None else self.settings.resolve_boosts(boosts)
        t = t.reshape(-1, 1, 1, 1)
        features = self.encode(frames, trace=trace)
        flows_t = self.align(features["flows"], t)
        return self.synthesize(features, flows_t, t, boosts, every_boost=True, trace=trace)
