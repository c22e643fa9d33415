"""One self-contained HTML page about a finished run. See docs/report.md."""

from wgba_mpi.report.page import write_report

__all__ = ["write_report"]
