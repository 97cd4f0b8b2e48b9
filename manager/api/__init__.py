"""The aggregated API, for what people may know and cannot read. Every replica serves it."""
