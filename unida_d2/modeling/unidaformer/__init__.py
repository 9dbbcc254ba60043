"""The `UniDAformer` meta-architecture and its heads."""
