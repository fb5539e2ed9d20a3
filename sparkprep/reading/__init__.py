"""Files and tables as sources that later work is fused onto, or as DataFrames."""
