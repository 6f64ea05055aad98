"""Reads a request's body into memory, up to a limit."""

from fastapi import HTTPException, Request


async def read_body(request: Request, limit: int, refusal: str) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, refusal)
    return body
