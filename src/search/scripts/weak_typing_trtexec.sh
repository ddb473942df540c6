#!/bin/sh
# Builds halfwise's plan without strong typing. Per-layer flags need TensorRT 8.4 to 10.
# It follows trtexec's documented flags, and halfwise has not run it. Arguments are passed on.
exec trtexec --onnx="$(dirname "$0")"/@MODEL@ \
  @FLAGS@ "$@"
