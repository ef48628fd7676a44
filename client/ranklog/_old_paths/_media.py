"""Pickled media names these."""

from ranklog._log.media import Audio, Histogram, Html, Image, Table, Text, Video
