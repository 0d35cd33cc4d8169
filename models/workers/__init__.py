"""Programs for `worker:COMMAND`. Each runs in its makers' environment, so each stands alone and suits Python 3.9."""
