"""The ledger: what became of each call, in PostgreSQL."""

from .database import DB_ERRORS as DB_ERRORS
from .database import Database as Database
from .database import Db as Db
from .database import Ledger as Ledger
from .database import Pool as Pool
from .database import Row as Row
from .own import OwnDatabase as OwnDatabase
from .text import decoded as decoded
from .text import encoded as encoded
