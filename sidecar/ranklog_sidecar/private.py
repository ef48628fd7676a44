"""The entry point by which a client starts its own daemon."""

from ranklog._home import Home

from .daemon import serve

if __name__ == "__main__":
    serve(Home.find(), private=True)
