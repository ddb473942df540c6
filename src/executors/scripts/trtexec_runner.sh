#!/bin/sh
# Runs model.onnx on each sample in inputs/, and writes outputs/. Then give this folder to `halfwise verify --bundle`.
set -ef
cd "$(dirname "$0")"
rm -rf outputs
mkdir outputs

trtexec=${TRTEXEC:-@PROGRAM@}
command -v "$trtexec" >/dev/null || trtexec=@FALLBACK@
command -v "$trtexec" >/dev/null || { echo "There is no trtexec; set TRTEXEC to its path." >&2; exit 1; }

# The flags that a trtexec has tell its generation. One without strong typing reads the inputs that end in .old.
help=$("$trtexec" --help 2>&1 || true)
has() { printf '%s\n' "$help" | grep -q -E -e "^ *$1( |=|\$)"; }
old=
has --stronglyTyped || old=.old
typing=--stronglyTyped
weak=@WEAK_TYPING@
if [ -n "$weak" ]; then
  has "$weak" || { echo "This trtexec has no $weak; verify a file from halfwise fix in its place." >&2; exit 1; }
  typing=$weak
elif [ -n "$old" ]; then
  typing=@OLD_TYPING@
fi

run() {
  "$trtexec" "$@" >>trtexec.log 2>&1 || { tail -n 20 trtexec.log >&2; exit 1; }
}
once() { run --warmUp=0 --duration=0 --iterations=1 "$@"; }
: >trtexec.log
@RUNS@
version=$(grep -o -m 1 'TensorRT v[0-9]*' trtexec.log || true)
echo trtexec ${version:+"$version"} ${typing:+"${typing%% *}"} @NO_TF32@ >outputs/runtime
