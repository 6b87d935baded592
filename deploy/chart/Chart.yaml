apiVersion: v2
name: lengthwise
description: An inference server for inputs of varying length
type: application
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.27.0-0"
