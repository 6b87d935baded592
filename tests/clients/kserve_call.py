"""Calls the model `sums` at HOST:PORT with KServe's client, and prints what it learns as JSON."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest


async def main(address: str) -> None:
    raw = InferInput("x", [1, 3], "FP32")
    raw.set_data_from_numpy(np.array([[1, 2, 3]], np.float32), binary_data=True)
    typed = InferInput("x", [1, 3], "FP32", data=[1.0, 2.0, 3.0])
    async with InferenceGRPCClient(address) as client:
        found = {
            "live": await client.is_server_live(),
            "ready": await client.is_server_ready(),
            "model_ready": await client.is_model_ready("sums"),
        }
        for form, tensor in {"raw": raw, "typed": typed}.items():
            reply = await client.infer(InferRequest("sums", [tensor]))
            found[form] = {output.name: output.as_numpy().tolist() for output in reply.outputs}
    print(json.dumps(found))


asyncio.run(main(sys.argv[1]))
