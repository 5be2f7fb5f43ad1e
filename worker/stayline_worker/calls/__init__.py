"""One call's I/O. The `runner` joins the session core to Redis and to the engine."""
