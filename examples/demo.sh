#!/usr/bin/env bash
# Moves a file between two processes over the best transport present, then freezes a receiver
# in the middle of a transfer.
set -euo pipefail

if [[ $# -ne 1 || ! -x $1/quiesce ]]; then
  echo "usage: $0 FOLDER, where FOLDER holds the built programs, such as build/bin" >&2
  exit 2
fi
bin=$1
scratch=$(mktemp -d)
receiver=

clean_up() {
  if [[ -n $receiver ]]; then kill "$receiver" 2>/dev/null || true; fi
  rm -rf "$scratch"
}
trap clean_up EXIT

echo "== Moving a file of 128 MiB between two processes"
head -c 128M /dev/urandom >"$scratch/original"
mkfifo "$scratch/log"
"$bin/quiesce" recv 127.0.0.1:0 "$scratch/copy" 2>"$scratch/log" &
receiver=$!
exec 3<"$scratch/log"
read -r line <&3
echo "$line"
[[ $line == "listening on "* ]] || exit 1

"$bin/quiesce" send "${line#listening on }" "$scratch/original"
cat <&3
wait "$receiver"
receiver=
cmp "$scratch/original" "$scratch/copy"
echo "cmp finds the copy identical"

echo
echo "== Freezing a receiver in the middle of a transfer"
"$bin/freeze"
