"""The client. Import its names from `lengthwise`.

`blocking` and `aio` differ only in how they wait. `session` holds what they share.
"""

from lengthwise.client.aio import AsyncClient
from lengthwise.client.blocking import Client

__all__ = ["AsyncClient", "Client"]
