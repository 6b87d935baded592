# docker compose -f compose.yaml -f deploy/compose.no-code.yaml up
#
# Replicas load graphs alone, and then need no folder that they can write to.

services:
  replica:
    environment:
      LENGTHWISE_ALLOW_CODE: "off"
    tmpfs: !reset []
