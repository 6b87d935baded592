"""The comparison with ONNX Runtime and OpenVINO on many architectures, in float32 on one core."""
