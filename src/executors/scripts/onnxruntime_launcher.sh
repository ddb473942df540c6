#!/bin/sh
# Runs model.onnx on each sample in inputs/, and writes outputs/. Then give this folder to `halfwise verify --bundle`.
set -e
cd "$(dirname "$0")"
rm -rf outputs
mkdir outputs
"${HALFWISE_PYTHON:-python3}" run.py @PROVIDER@ @USE_TF32@
