"""Loopback servers that answer as JSOC, NOAA, HEK and NASA's bucket do. They share no code with the package.

Entering one starts it and points FLARELESS_<NAME>_URL at it, for this process and those that it starts:

    with JsocServer() as jsoc, NoaaServers() as noaa, HekServer() as hek:
        jsoc.add_sharp(377, "2011-02-15T02:00", NOAA_ARS="11158", USFLUX=2e22)  # The time is T_REC, in TAI.
        jsoc.add_sharp(9001, "2011-02-15T02:00", series=NRT)
        noaa.add("2011-02-15T01:56", "X2.2", 11158)
        noaa.archive.fail("stall", times=1)
"""

from tests.services.hek import HekServer
from tests.services.jsoc import LORENTZ, NRT, SHARP, JsocServer
from tests.services.noaa import NoaaServers
from tests.services.server import NOWHERE, FileServer

__all__ = ["LORENTZ", "NOWHERE", "NRT", "SHARP", "FileServer", "HekServer", "JsocServer", "NoaaServers"]
