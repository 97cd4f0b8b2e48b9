"""`hubq-history`: stores what the manager records, and answers its queries.

It is a program of its own, so that the manager needs no database and never waits for one.
"""
