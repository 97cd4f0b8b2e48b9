"""The admission webhook, which suspends each new job and refuses edits that hubq cannot honour."""
