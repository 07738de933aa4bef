"""One connection to a service, which reads only while a reply is awaited."""

from aiohttp.client_proto import ResponseHandler


class ServiceConnection(ResponseHandler):
    _awaits_reply = False

    def send(self, request: bytes) -> None:
        """The reply comes from `read`."""
        if self.transport is None or self.transport.is_closing():
            raise ConnectionResetError
        self.set_response_params(read_until_eof=True)
        self._awaits_reply = True
        self.transport.write(request)

    def rest(self) -> None:
        self._awaits_reply = False

    def is_clean(self) -> bool:
        """Open, with nothing left of the last exchange in either direction."""
        transport = self.transport
        return (
            transport is not None
            and not transport.is_closing()
            and transport.is_reading()
            and not transport.get_write_buffer_size()
            and not self.should_close
        )

    def data_received(self, data: bytes) -> None:
        if data and not self._awaits_reply:
            self.abort()  # aiohttp would queue replies that nobody asked for, without a bound.
            return
        super().data_received(data)
        # aiohttp does not tell a body's reader of a malformed chunk, and it would wait until its deadline.
        if (error := self.exception()) and self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(error)
            # A reader that the end of the chunk before has just woken goes back to waiting without a look.
            self._loop.call_soon(self._payload.set_exception, error)
