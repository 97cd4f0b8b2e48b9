"""`hubq-agent`: admits work against one worker's quota."""
