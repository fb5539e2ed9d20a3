"""Our own folder: its manifest, shards and pipeline, and the commit that writes them."""
