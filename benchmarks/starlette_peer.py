"""The HTTP API's peer: a plain Starlette app with river's forest, on the same server. Argument: PORT.

It stores nothing on disk, checks no token and remembers no answer, which flatters its speed.
"""

import sys

import forest_peer
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

cards = {}


def score(row):
    value, cards[row["card"]] = forest_peer.score(
        row["id"], row["time"], row["amount"], cards.get(row["card"])
    )
    return {"id": row["id"], "time": row["time"], "score": value}


async def transactions(request):
    body = await request.json()
    return JSONResponse(list(map(score, body)) if isinstance(body, list) else score(body))


async def labels(request):
    for label in await request.json():
        forest_peer.learn(label)
    return JSONResponse({})


routes = [
    Route("/v1/transactions", transactions, methods=["POST"]),
    Route("/v1/labels", labels, methods=["POST"]),
]
uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=75)
