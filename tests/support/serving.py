"""What the tests' servers have in common."""

import sys
import threading


class InBackground:
    """For a `socketserver` server, which then serves on a thread for the length of a `with`."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # tests kill senders
            super().handle_error(request, client_address)
