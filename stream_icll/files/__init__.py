"""The one reader of users' files, and the writer of scores."""

from stream_icll.files.formats import Frame, Source
from stream_icll.files.reader import FileHistory, open_history
from stream_icll.files.rejects import Reject
from stream_icll.files.scores import ScoresFile

__all__ = ["FileHistory", "Frame", "Reject", "ScoresFile", "Source", "open_history"]
