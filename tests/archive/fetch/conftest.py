import functools

import pytest

import flareless
from tests.services import HekServer, JsocServer, NoaaServers


@pytest.fixture
def jsoc():
    with JsocServer() as server:
        yield server


@pytest.fixture
def noaa():
    with NoaaServers() as servers:
        yield servers


@pytest.fixture
def hek():
    with HekServer() as server:
        yield server


@pytest.fixture
def fetch(store, jsoc):
    """`fetch` of keywords alone, with no pauses, of March 2012 unless told otherwise."""
    march = {"start": "2012-03-01", "end": "2012-04-01", "flares": False, "sunspots": False}
    return functools.partial(flareless.fetch, store=store, pause=0, retries=1, **march)
