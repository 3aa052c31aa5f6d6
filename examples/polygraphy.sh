#!/usr/bin/env bash
# Run the single-file graph under Polygraphy (pip install polygraphy).
#
#     examples/polygraphy.sh BUNDLE [POLYGRAPHY OPTIONS]
#
# With a GPU and standard TensorRT, add --trt to compare it with ONNX Runtime. The graph has no scatter, so it
# needs no plugin, and TensorRT for RTX builds it too.
set -euo pipefail
bundle=${1:?give a folder for the bundle}

demfi export --single-file --reversal warp --size 128x96 --out "$bundle"
polygraphy run "$bundle/model.onnx" --onnxrt --validate --val-range 'frames:[0,1]' 't:[0.1,0.9]' "${@:2}"
