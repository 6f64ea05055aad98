"""What is done once in the process that `forked` forks from, and not again in each command. No test imports this."""

from importlib import import_module
from pkgutil import walk_packages

from farm import cli
from farm.core import startup

_IMPORTED_ON_DEMAND = """
    farm.client.files.start farm.client.files.extract farm.client.api farm.server.serve farm.server.api_process
    farm.worker.agents.agent farm.client.submit farm.tasks.worker
    farm.client.local.servers farm.worker.checkouts.transfer anyio._backends._asyncio typer._adapters
    alembic.command billiard.pool celery.events.dispatcher celery.events.receiver encodings.idna httpcore jsonschema
    kombu.pidbox psycopg pydantic.v1 uvicorn.loops.uvloop uvicorn.protocols.http.httptools_impl
"""


def _build_models(base):
    for model in base.__subclasses__():
        model.model_rebuild()
        _build_models(model)


startup.begin()
for name in [*_IMPORTED_ON_DEMAND.split(), *(module.name for module in walk_packages(cli.__path__, "farm.cli."))]:
    import_module(name)
_build_models(import_module("farm.core.model.record").Record)
startup.finish()
