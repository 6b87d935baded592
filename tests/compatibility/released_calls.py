"""Uses every argument, method and attribute that the released client's manual lists.

test_release.py runs it with the released package and with today's. It prints what it was told.
"""

import asyncio
import json
import sys

import lengthwise

address = sys.argv[1]
connecting = {"model": "minilm", "version": 1, "timeout": 120, "retries": 1, "token": "t"}
connecting |= {"tls": False, "tls_ca": None, "tls_cert": None, "tls_key": None}
options = {"outputs": ["embedding"], "timeout": 120, "priority": 1}
mapping = {"concurrency": 2, "progress": False, "return_errors": True, **options}
good, bad = {"input_ids": [101, 7592, 102]}, {"input_ids": [-1]}


def told(reply, mapped, info, models, is_ready):
    assert isinstance(reply, lengthwise.Reply)
    assert isinstance(info, lengthwise.ModelInfo)
    assert isinstance(mapped, list)
    assert isinstance(mapped[1], lengthwise.InferenceError)
    assert isinstance(info.inputs[0], lengthwise.TensorInfo)
    return {
        "reply": [reply.version, reply.truncated, list(reply)],
        "embeddings": [reply["embedding"].tolist(), mapped[0]["embedding"].tolist()],
        "error": [mapped[1].code, mapped[1].message],
        "tensors": [[x.name, x.dtype, x.shape, x.optional] for x in (*info.inputs, *info.outputs)],
        "model": [info.name, info.versions, info.properties["length.l_tok"], models, is_ready],
    }


async def awaited():
    async with lengthwise.AsyncClient(address=address, **connecting) as client:
        calls = client.infer(item=good, **options), client.map(items=[good, bad], **mapping)
        return [await call for call in (*calls, client.info(), client.models(), client.is_ready())]


with lengthwise.Client(address=address, **connecting) as client:
    replies = client.infer(item=good, **options), client.map(items=[good, bad], **mapping)
    blocking = told(*replies, client.info(), client.models(), client.is_ready())
print(json.dumps([blocking, told(*asyncio.run(awaited()))]))
