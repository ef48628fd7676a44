"""The daemon's files: each run's journal and directory, snapshots, and the accounts."""

from .accounts import LOCAL, Accounts, User, VendorKey
from .blobs import Blobs
from .copies import Copy
from .finding import OwnStore, Store
from .runs import RunDir, disk_bytes
