"""A private app's visitors, while Django takes questions and answers none."""

import asyncio

import pytest
from aiohttp import web

from ocxlib import paths
from releases.host import access, sockets
from releases.host.access_messages import Question, Verdict
from releases.host.proxy_answers import Rejected, redirect


def test_only_the_first_visit_waits_and_django_decides_again_once_it_answers(server, monkeypatch):
    known, stranger = (Question(project="demo", app="site", passes=each) for each in ("known", "stranger"))
    asked, verdicts = [], [Verdict(visitor="dev")]

    async def visit():
        awake, checker = asyncio.Event(), access.Access()

        async def django(request):
            asked.append(request)
            await awake.wait()
            return web.Response(text=verdicts[-1].model_dump_json())

        await (runner := web.ServerRunner(web.Server(django))).setup()
        await web.UnixSite(runner, paths.socket("web")).start()
        awake.set()
        assert (await checker.check(known)).visitor == "dev"

        awake.clear()
        for _ in range(30):
            assert (await checker.check(known)).visitor == "dev"
        assert len(asked) < 10
        with pytest.raises(Rejected):
            await checker.check(stranger)

        verdicts.append(Verdict(answer=redirect("/sign-in/")))
        awake.set()
        while not (await checker.check(known)).answer:
            await asyncio.sleep(0.01)
        await checker.close()
        await runner.cleanup()

    monkeypatch.setattr(access, "_SILENT_SECONDS", 10_000)
    sockets.wait_for(visit())
