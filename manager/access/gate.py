"""Finds out who is asking."""

import os
from functools import cached_property

from starlette.requests import HTTPConnection

from manager.account import Caller, system_account
from manager.errors import Unauthenticated
from manager.service.extension import Extension


class Gate(Extension):
    @cached_property
    def _owner(self) -> Caller:
        return Caller(system_account(os.getuid()), admin=True)

    async def identify(self, connection: HTTPConnection) -> Caller:
        if connection.scope["state"].get("peer_uid") != self._owner.account.uid:
            raise Unauthenticated("this is a personal manager, which serves only its owner.")
        return self._owner
