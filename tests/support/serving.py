"""A `socketserver` server that serves on a thread for the length of a `with` block."""

import threading


class InBackground:
    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
