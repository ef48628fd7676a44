"""The daemon's files: each run's journal and directory, snapshots, and the accounts."""

from .accounts import LOCAL, Accounts, User, VendorKey
from .blobs import Blobs
from .runs import RunDir, Store, disk_bytes
