import contextlib
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from ensure_programs import system_chromium
from rewardlab.processes import free_port
from rewardlab.store.folder import list_runs
from rewardlab.store.status import read_status
from rewardlab.workers.control import stop_worker
from support import ROOT
from support.running import wait_until_up

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def serving(home, tmp_path):
    servers = []

    def start(*arguments, python=sys.executable, app=ROOT / "app.py", **variables):
        port = variables.pop("port", None) or free_port()
        address = {"GRADIO_SERVER_PORT": str(port), "GRADIO_SERVER_NAME": "127.0.0.1", "REWARDLAB_HOME": str(home)}
        if app == ROOT / "app.py":  # a deployed one names its own
            variables.setdefault("REWARDLAB_ENV", "collider")  # the example with which the form opens
        environment = {**os.environ, **address, "GRADIO_TEMP_DIR": str(tmp_path / "gradio"), **variables}
        with (tmp_path / "server.log").open("ab") as log:
            command = [python, app, *arguments]
            servers.append(server := subprocess.Popen(command, env=environment, cwd=app.parent, stdout=log, stderr=log))
        wait_until_up(f"http://127.0.0.1:{port}/", server, tmp_path / "server.log")
        return f"http://127.0.0.1:{port}", server

    yield start
    for server in servers:
        server.kill()
        server.wait()
    for folder in list_runs(home):
        if (status := read_status(folder)).active and status.worker:
            stop_worker(folder)
    # On a Space, Gradio starts a hot-reload thread that fails without a package which only real Spaces have.
    said = (tmp_path / "server.log").read_text()
    # Its event stream also prints two tracebacks now and then, when a page is left while it is open.
    gradios = said.count("`spaces` package is required") + 2 * said.count("sse_stream\n    raise HTTPException(")
    assert said.count("Traceback") == gradios, said


@pytest.fixture
def serve(home, tmp_path):
    """Starts `python app.py`, and returns its address and process."""
    with serving(home, tmp_path) as start:
        yield start


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One app for all of a module's tests, with the examples: its address, and its evidence root."""
    folder = tmp_path_factory.mktemp("lab")
    for example in (ROOT / "evidence").glob("example-*"):
        shutil.copytree(example, folder / "runs" / example.name)
    with serving(folder / "runs", folder) as start:
        yield start()[0], folder / "runs"


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=system_chromium(), args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def page(browser):
    """Any script error, injected script or request to another host fails the test."""
    context, faults = browser.new_context(viewport={"width": 1440, "height": 1000}), []

    def refuse(route):
        if not page.on_a_space:  # there Gradio adds the Hub's own header, with its fonts
            faults.append(route.request.url)
        route.abort()

    context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", refuse)
    context.on("weberror", lambda fault: faults.append(fault.error))
    page = context.new_page()
    page.on_a_space = False
    yield page
    hacked = page.evaluate("window.hacked")
    context.close()
    assert (faults, hacked) == ([], None)
