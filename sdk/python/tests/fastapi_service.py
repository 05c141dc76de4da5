"""A FastAPI application on the Python client, which test_asyncio.py serves with uvicorn.

Its handler begins a record, and ends it only once the application is shutting down. So a shutdown
that blocks the event loop can never see the handler end. Events are printed as lines of JSON.
"""

import asyncio
import json
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

import weir


def emit(event):
    print(json.dumps({"event": event}), flush=True)


@asynccontextmanager
async def lifespan(_):
    loop, closing = asyncio.get_running_loop(), asyncio.Event()

    async def handle(_):
        assert asyncio.get_running_loop() is loop
        emit("begin")
        await closing.wait()
        await client.wait_until_async(lambda _: client._supervisor.reconciler.phase == "stopping")
        emit("end")

    def wait_for_handle(message):
        asyncio.run_coroutine_threadsafe(handle(message), loop).result()

    name = os.environ["WEIR_PREFIX"]
    handler = {"async": handle, "plain": wait_for_handle}[os.environ["HANDLER"]]
    queue = weir.Queue("work", [f"{name}.in"], handler)
    async with weir.Client(weir.Service(name, queues=[queue], shutdown_timeout=3_600)) as client:
        yield
        closing.set()
    emit("closed")


app = FastAPI(lifespan=lifespan)
