"""The built-in model's network: `lite`'s layers, arranged so that each input frame is deblurred once.

It also sets apart what a flow cannot describe: overlays, fades and small fast objects. See docs/model-card.md.
"""
