#!/usr/bin/env bash
# Run the single-file graph under Polygraphy (pip install polygraphy).
#
#     examples/polygraphy.sh BUNDLE [POLYGRAPHY OPTIONS]
#
# With a GPU and standard TensorRT, add --trt to compare it with ONNX Runtime. TensorRT for RTX cannot build this
# graph, because it cannot add in a scatter: use `demfi export --engine` there.
set -euo pipefail
bundle=${1:?give a folder for the bundle}

demfi export --single-file --size 128x96 --out "$bundle"
polygraphy run "$bundle/model.onnx" --onnxrt --validate --val-range 'frames:[0,1]' 't:[0.1,0.9]' "${@:2}"
