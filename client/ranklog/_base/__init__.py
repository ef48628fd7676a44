"""What every other folder needs: errors, environment variables, the home directory and processes."""

from .debugging import debug, suppress
from .env import SUPERVISED, Setting
from .errors import RanklogError, RefusedError, UnloggableError, UnreachableError, say, warn_once
from .hashing import digest
from .home import Home, SharedHome, drafting, is_locked, on_network, try_lock, write_private
from .polling import back_off, until
from .text import as_text, decode, redecoded, shorten, unquote
