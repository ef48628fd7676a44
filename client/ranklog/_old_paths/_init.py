"""A pickled `ranklog.init` or `ranklog.attach` names these."""

from ranklog._run.opening import attach, init
