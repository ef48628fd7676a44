"""The entry point by which a client starts its own daemon."""

from ranklog._base import Home

from . import settings
from .serve.daemon import serve

if __name__ == "__main__":
    home = Home.find()
    serve(home, settings.load(home), private=True)
