#!/usr/bin/env bash
# Builds, tests and measures Lengthwise on a GPU host with no network. `--help` says how.
set -euo pipefail

# shellcheck source=tools/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../tools/common.sh"

export PYTHONPATH=$root/python:$root/tests:$root/bench${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
exec "${PYTHON:-python3}" -m gpu "$@"
