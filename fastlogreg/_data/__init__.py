"""One class for each way that rows are stored, behind the protocol in `protocol.py`."""
